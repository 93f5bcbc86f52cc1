"""``python -m gputree``: stores the usual kernels, and checks that every device grows the same tree."""

import argparse
import sys
from dataclasses import fields
from itertools import product
from time import perf_counter

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from gputree import DecisionTreeClassifier, engines
from gputree.formulas.plan import KernelOptions
from gputree.prediction import boosted, predictor
from gputree.prediction.shap import explainer
from gputree.runtime import devices, kernel_cache
from gputree.tree import Tree


def main(arguments: list[str] | None = None) -> int:
    """Print the report. Return 0 if every engine on every usable device gives the same result."""
    description = "List the devices, store the usual kernels, and check that all engines grow the same tree."
    argparse.ArgumentParser("python -m gputree", description=description).parse_args(arguments)
    usable = devices.usable_devices()
    backends = [(engine, device) for device in usable for engine in ("array", "fused")]
    print("Devices:", ", ".join(usable))
    if problem := devices.cuda_problem():
        print("No CUDA:", problem)
    elif problem := devices.cuda_compiler_problem():
        print("No fused engine on CUDA:", problem)
        backends = [(engine, device) for engine, device in backends if engine == "array" or device == "cpu"]

    X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
    print(f"\nHandwritten digits: {len(X):,} rows to train on, {len(X_test)} to test, {X.shape[1]} features.")
    print("The fused engine's first fit compiles or loads its kernels, so it takes longer.\n")
    print(f"{'engine':8}{'device':8}{'first fit':>11}{'next fit':>11}{'nodes':>7}{'accuracy':>10}")
    results, faults = [], []
    for engine, device in backends:
        print(f"{engine:8}{device:8}", end="", flush=True)
        model = DecisionTreeClassifier(engine=engine, device=device, random_state=0)
        try:
            first, warm = _fit_seconds(model, X, y), _fit_seconds(model, X, y)
            predicted = model.predict(X_test)
        except Exception as error:  # the other engines and devices may well work
            print(f"{'failed':>11}")
            faults.append(f"The {engine} engine on {device} failed: {type(error).__name__}: {error}")
            continue
        accuracy = np.mean(predicted == y_test)
        print(f"{first:9.2f} s{1000 * warm:8.1f} ms{model.tree_.node_count:7}{accuracy:10.3f}")
        results.append({"predictions": predicted.tobytes(), **_bits(model.tree_)})
        if unequal := [name for name in results[0] if results[0][name] != results[-1][name]]:
            faults.append(f"The {engine} engine on {device} differs from the first in {', '.join(unequal)}.")
    for engine, device in backends:
        if engine == "fused" and not faults:
            jobs = "trees, forests, boosting, categories, prediction and SHAP values"
            print(f"\nStoring the kernels for {jobs} on {device}.", flush=True)
            _store_usual_kernels(device)
    if kernel_cache.WRITE_FAILED.is_set():
        print("No folder could take them. Set NUMBA_CACHE_DIR to one that can.")
    print("", *faults or ["All grow the same tree and make the same predictions."], sep="\n")
    return 1 if faults else 0


def _store_usual_kernels(device: str) -> None:
    usual = [
        KernelOptions(
            sparse=False, categorical=categorical, medians=False, random_splits=False, boosting=boosting
        )
        for boosting, categorical in product((False, True), repeat=2)
    ]
    warmups = [engines.warmup_for(device, options) for options in usual]
    warmups += [each.warmup_for(device, dtype, False) for each in (predictor, boosted) for dtype in "fd"]
    for warmup in [*warmups, explainer.warmup_for(device)]:
        warmup.run(warmup.rehearse, may_wait=True)


def _fit_seconds(model: DecisionTreeClassifier, X: np.ndarray, y: np.ndarray) -> float:
    start = perf_counter()
    model.fit(X, y)  # the tree ends on the host, so a GPU has finished too
    return perf_counter() - start


def _bits(tree: Tree) -> dict[str, bytes]:
    return {field.name: np.asarray(getattr(tree, field.name)).tobytes() for field in fields(tree)}


if __name__ == "__main__":
    sys.exit(main())
