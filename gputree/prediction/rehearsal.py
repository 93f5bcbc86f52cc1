"""A made-up tree and rows, which reach the kernels of prediction and of SHAP values."""

import numpy as np
from scipy.sparse import csr_array

from gputree.formulas.plan import KernelOptions
from gputree.growth.array.engine import ArrayEngine
from gputree.growth.rehearsal import made_up_fits, made_up_values
from gputree.problem import Array
from gputree.tree import Tree


def made_up_job(dtype: str, is_sparse: bool, subsets: bool = True) -> tuple[list[Tree], list[Array]]:
    """A regression tree, and a table of each type that needs a kernel of its own."""
    options = KernelOptions(sparse=False, categorical=subsets, medians=False, random_splits=False)
    trees, rows = next(made_up_fits(ArrayEngine("cpu", 1), options)), made_up_values().astype(dtype)
    return trees, _with_each_index_type(csr_array(rows)) if is_sparse else [rows]


def _with_each_index_type(rows: csr_array) -> list[csr_array]:
    parts = [
        (rows.data, rows.indices.astype(kind), rows.indptr.astype(kind)) for kind in (np.int32, np.int64)
    ]
    return [csr_array(each, shape=rows.shape) for each in parts]
