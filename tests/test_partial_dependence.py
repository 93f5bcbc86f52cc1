"""The recipe of docs/scikit-learn.md, for each way in which pandas holds text."""

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import partial_dependence

from gputree import RandomForestClassifier


@pytest.mark.parametrize("dtype", ["str", "string", object, "category"])
def test_text_with_missing_values(dtype):
    X = pd.DataFrame({"plan": pd.Series(["basic", "pro", None] * 8, dtype=dtype), "seats": [1.0, 2.0] * 12})
    y = X["plan"].isna() | (X["plan"].isin(["pro"]) & (X["seats"] > 1))
    model = RandomForestClassifier(2, bootstrap=False, random_state=0, engine="array").fit(X, y)
    result = partial_dependence(model, X, ["plan"], custom_values={"plan": X["plan"].unique()})
    np.testing.assert_allclose(result.average, [[0, 0.5, 1]])
