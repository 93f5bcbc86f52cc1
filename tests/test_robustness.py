"""Fits that are interrupted, short of memory, concurrent, forked, or left with nowhere to write."""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np
import pytest
from draws import CRITERIA, assert_same_tree, draw_problem, estimator, seeded
from sklearn.exceptions import NotFittedError

import gputree

PACKAGE = Path(gputree.__file__).parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals and RLIMIT_AS")


def run(script, backend=None, root=PACKAGE.parent, **environment):
    """Run a script in a fresh process, which must succeed, and return what it printed."""
    source = f"backend = {backend!r}\n{textwrap.dedent(script)}"
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=root,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_and_fitting_iris_load_no_compiler(tmp_path):
    script = """
        import sys
        import gputree
        print(sorted({"numba", "cupy", "matplotlib"} & set(sys.modules)))

        from sklearn.datasets import load_iris
        X, y = load_iris(return_X_y=True)
        model = gputree.DecisionTreeClassifier().fit(X, y)
        print(model.score(X, y), model.engine_, model.device_, "numba" in sys.modules)
    """
    assert run(script, NUMBA_CACHE_DIR=tmp_path).splitlines() == ["[]", "1.0 array cpu False"]
    assert not list(tmp_path.iterdir())


INTERRUPT = """
        import faulthandler, os, signal, threading
        import numpy as np
        import gputree

        def interrupt(model, X, y):
            small = X[:20], y[:20] % 2
            type(model)(**model.get_params()).fit(*small)  # compiles
            signal.signal(signal.SIGINT, signal.default_int_handler)
            faulthandler.dump_traceback_later(30, exit=True)  # a deaf fit would run far longer
            threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                model.fit(X, y)
            except KeyboardInterrupt:
                print([name for name in vars(model) if name.endswith("_")])
            faulthandler.cancel_dump_traceback_later()
            print(model.fit(*small).score(*small))
"""


@linux_only
@pytest.mark.ctrl_c
def test_ctrl_c_stops_a_fit_and_leaves_no_model(backend):
    script = """
        X, y = np.arange(1e6).reshape(-1, 1), np.arange(10**6) % 2  # each level peels off one row
        interrupt(gputree.DecisionTreeClassifier(n_jobs=2, **backend), X, y)
        interrupt(gputree.RandomForestClassifier(4, bootstrap=False, n_jobs=2, **backend), X, y)
    """
    assert run(INTERRUPT + script, backend).splitlines() == ["[]", "1.0"] * 2


@linux_only
@pytest.mark.ctrl_c
@pytest.mark.parametrize("engine", ["array", "fused"])
def test_ctrl_c_is_heard_within_one_costly_node(engine):
    script = """
        rng = np.random.default_rng(0)
        X, y = rng.random((500_000, 8)), rng.integers(5000, size=500_000)
        interrupt(gputree.DecisionTreeClassifier(criterion="entropy", n_jobs=2, **backend), X, y)
    """
    assert run(INTERRUPT + script, {"engine": engine, "device": "cpu"}).splitlines() == ["[]", "1.0"]


@pytest.mark.parametrize("kind", [gputree.DecisionTreeClassifier, gputree.RandomForestClassifier])
def test_a_failed_fit_leaves_no_half_made_model(backend, kind):
    bad = {"X": [[0, 0], [1, 1]], "y": ["c", "d"], "sample_weight": [1, -1]}
    model = kind(random_state=0, **backend)
    with pytest.raises(ValueError, match="weight"):
        model.fit(**bad)
    with pytest.raises(NotFittedError):
        model.predict([[0, 0]])
    model.fit([[0], [1]], ["a", "b"])
    with pytest.raises(ValueError, match="weight"):
        model.fit(**bad)
    assert (model.n_features_in_, model.predict([[0], [1]]).tolist()) == (1, ["a", "b"])


@linux_only
@pytest.mark.parametrize("engine", ["array", "fused"])
def test_a_job_beyond_a_memory_cap_is_refused_with_its_size(engine):
    script = """
        import resource
        import numpy as np, psutil
        import gputree

        X = np.random.default_rng(0).random((1_000_000, 40), dtype=np.float32)
        y = (X[:, 0] > 0.5).astype(np.int32)
        model = gputree.DecisionTreeClassifier(n_jobs=1, **backend)
        small = type(model)(**model.get_params()).fit(X[:500], y[:500])
        cap = psutil.Process().memory_info().vms + 80 * 2**20
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.RLIM_INFINITY))
        try:
            model.fit(X, y)
        except MemoryError as error:
            print(error)
        assert not hasattr(model, "tree_")
        assert model.fit(X[:500], y[:500]).score(X[:500], y[:500]) == 1
    """
    message = run(script, {"engine": engine, "device": "cpu"})
    assert re.search(r"needs.* [0-9.,]+ [MG]i?B", message), message


def test_threads_fit_and_predict_at_once(backend):
    problems = [
        draw_problem(seeded(criterion), criterion, 20_000, n_features=6, max_depth=3, max_features=4)
        for criterion in CRITERIA[:4]
    ]
    alone = [problem.fit(**backend, n_jobs=1) for problem in problems]
    shared, start = problems[0].fit(**backend, n_jobs=2), Barrier(8)  # its first predict is a race too

    def work(problem):
        start.wait()
        return shared.predict_proba(problems[0].X), problem.fit(**backend, n_jobs=2)

    with ThreadPoolExecutor(8) as pool:
        for (shares, model), expected in zip(pool.map(work, problems * 2), alone * 2, strict=True):
            assert_same_tree(model.tree_, expected.tree_)
            np.testing.assert_array_equal(shares, alone[0].predict_proba(problems[0].X))


@linux_only
@pytest.mark.parametrize("engine", ["array", "fused"])
def test_a_forked_child_fits_after_its_parent_used_threads(engine):
    script = """
        import multiprocessing
        import numpy as np
        import gputree

        X = np.random.default_rng(0).random((40_000, 8))
        y = X.sum(axis=1) > 4

        def fit(seed):
            options = dict(max_depth=3, n_jobs=2, random_state=seed, **backend)
            models = gputree.DecisionTreeClassifier(**options), gputree.RandomForestClassifier(3, **options)
            return [model.fit(X, y).predict_proba(X).tobytes() for model in models]

        expected = [fit(0), fit(1)]
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(fit, [0, 1]) == expected, fit(0) == expected[0])
    """
    assert run(script, {"engine": engine, "device": "cpu"}) == "True True\n"


def test_a_read_only_install_and_home(tmp_path, tmp_path_factory):
    spare = tmp_path_factory.mktemp("spare")
    # Permissions do not stop root, but a file where each cache folder should be stops everyone.
    copy = shutil.copytree(PACKAGE, tmp_path / "gputree", ignore=shutil.ignore_patterns("__pycache__"))
    for source in list(copy.rglob("*.py")):
        (source.parent / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = sorted(tmp_path.rglob("*"))
    script = """
        import gputree

        model = gputree.DecisionTreeClassifier(device="cpu").fit([[0], [1]], [0, 1])
        for engine in "auto", "fused":
            print(model.set_params(engine=engine).predict([[0], [1]]))
        print(gputree.__file__)
    """
    printed = run(script, root=tmp_path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR="", TMPDIR=spare)
    assert printed.splitlines() == ["[0 1]", "[0 1]", str(copy / "__init__.py")]
    assert sorted(tmp_path.rglob("*")) == before
    assert list(spare.rglob("*.nbc"))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_input_is_never_written_to(backend, criterion):
    problem = draw_problem(seeded(criterion), criterion, 200, "fractional", categories=5, missing=0.1)
    expected = problem.fit(**backend).tree_
    for array in (problem.X, problem.y, problem.sample_weight):
        array.flags.writeable = False
    model = estimator(**problem.params, **backend).fit(problem.X, problem.y, problem.sample_weight)
    assert_same_tree(model.tree_, expected)
