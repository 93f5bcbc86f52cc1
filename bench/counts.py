"""What the GPU path asks of a device, counted on a stand-in for one. No GPU is needed, and nothing is timed.

An *operation* is an array function or a kernel launch; views and allocations are free. A *wait* is anything
that needs a result on the host. *Bytes* are each operation's arguments and results, once each, except that
a gather reads only what it takes, and a radix sort reads and writes its keys once for each of their bytes.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bench.race import Settings
from bench.results import Result
from bench.tables import Data, Source

FREE = {"reshape", "broadcast_to", "empty", "view", "isdtype"}
WAITS = {"nonzero", "unique_values", "unique_inverse"}
SORTS = {"sort", "argsort", "unique_values", "unique_inverse"}

TALLY: Counter[str] = Counter()


def _arrays(value: Any) -> Iterator[np.ndarray]:
    if isinstance(value, tuple | list):
        for part in value:
            yield from _arrays(part)
    elif isinstance(value, np.ndarray):
        yield value


def _convert(convert: Callable[[Any], Any], value: Any) -> Any:
    if not isinstance(value, tuple | list):
        return convert(value)
    parts = [_convert(convert, part) for part in value]
    return value._make(parts) if hasattr(value, "_make") else type(value)(parts)


def _unwrap(value: Any) -> Any:
    assert not isinstance(value, np.ndarray), "a host array was mixed with device arrays"
    return value.array if isinstance(value, Counted) else value


def _wrap(value: Any) -> Any:
    return Counted(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value


def _note(operands: Any, more_bytes: int = 0) -> None:
    stored = (
        array[tuple(slice(None if step else 1) for step in array.strides)] for array in _arrays(operands)
    )
    TALLY.update(operations=1, bytes=more_bytes + sum(array.nbytes for array in stored))


def _call(name: str, function: Callable[..., Any], *args: Any, **options: Any) -> Any:
    args = _convert(_unwrap, args)
    options = {key: _unwrap(value) for key, value in options.items() if key != "device"}
    result = function(*args, **options)
    if name in SORTS:
        _note((), 2 * args[0].size * args[0].itemsize * (args[0].itemsize + 8 * (name != "sort")))
    elif name == "take":
        _note((args[1], result, result))
    elif name not in FREE and not (name == "astype" and result is args[0]):
        _note((() if name.endswith("_like") else args, result))
    TALLY["waits"] += name in WAITS
    return _convert(_wrap, result)


class Function:
    """One of NumPy's, or its ``at``."""

    def __init__(self, name: str) -> None:
        self.name, self.function = name, getattr(np, name)

    def __call__(self, *args: Any, **options: Any) -> Any:
        return _call(self.name, self.function, *args, **options)

    def at(self, *args: Any) -> None:
        _call("at", self.function.at, *args)


class Namespace:
    __name__ = "counted"

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name) if isinstance(getattr(np, name), type) else Function(name)

    def asarray(self, values: Any, dtype: Any = None, device: Any = None) -> Counted:
        if isinstance(values, Counted):
            return _call("astype", np.asarray, values, dtype)
        _note(array := np.array(values, dtype))
        return Counted(array)


class Counted:
    """A NumPy array that acts as if it were on a device."""

    device, namespace = "stand-in", Namespace()
    __array_ufunc__ = None  # so that a NumPy scalar's operators defer to these

    def __init__(self, array: np.ndarray) -> None:
        self.array, self.shape, self.ndim, self.dtype = array, array.shape, array.ndim, array.dtype

    def __array_namespace__(self, api_version: str | None = None) -> Namespace:
        return self.namespace

    @property
    def T(self) -> Counted:
        return Counted(self.array.T)

    def __getattr__(self, name: str) -> Any:
        if name not in ("view", "cumsum", "sort"):
            raise AttributeError(name)
        return partial(_call, name, getattr(np.ndarray, name), self)

    def __getitem__(self, key: Any) -> Counted:
        key = _convert(_unwrap, key)
        result, indices = np.asarray(self.array[key]), list(_arrays(key))
        if indices:
            _note((indices, result, result))
            TALLY["waits"] += indices[0].dtype == bool
        return Counted(result)

    def __setitem__(self, key: Any, values: Any) -> None:
        key, values = _convert(_unwrap, (key, values))
        self.array[key] = values
        _note((key, values, values))

    def fetch(self, read: Callable[..., Any], **options: Any) -> Any:
        TALLY.update(waits=1, bytes=self.array.nbytes)
        return read(self.array, **options)


def _add_operators() -> None:
    def add(name: str, method: Callable[..., Any]) -> None:
        setattr(Counted, f"__{name}__", lambda *args, **options: method(*args, **options))

    for name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():  # noqa: SIM905
        for form in (name, f"r{name}"):
            add(form, partial(_call, name, getattr(np.ndarray, f"__{form}__")))
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"):
        add(name, partial(_call, name, getattr(operator, name)))
    for name in ("bool", "int", "float", "dlpack"):
        add(name, partial(Counted.fetch, read=getattr(np.ndarray, f"__{name}__")))


_add_operators()


def _launch(body: Any, n_items: int, *args: Any) -> None:
    args = _convert(_unwrap, args)
    _note(args)
    TALLY["launches"] += 1
    body.on_cpu(n_items, *args)


@dataclass(frozen=True)
class Counts:
    """A stump gives the set-up, the sort and one level. A deeper tree gives the mean of the later levels."""

    name: str
    source: Source
    engine: str
    depth: int
    n_trees: int = 1  # more are a forest: bootstrapped, with the square root of the features in each node
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        data = self.source.load(settings.scale)
        stump, whole = self.count(data, 1), self.count(data, self.depth)
        later = {name: (whole[name] - stump[name]) / (self.depth - 1) for name in whole}
        facts = {}
        for stage, tally in [("stump", stump), ("per level", later)]:
            facts |= {f"{stage}: {name}": tally.get(name, 0) for name in ("operations", "launches", "waits")}
            facts[f"{stage}: bytes per cell"] = tally["bytes"] / (data.X.size * self.n_trees)
        return Result(self.name, list(self.tags), facts=facts)

    def count(self, data: Data, depth: int) -> Counter[str]:
        from gputree import engines, problem
        from gputree.kernels.cuda.search import tile_finder

        (n_rows, n_features), classes = data.X.shape, (data.n_classes,) * bool(data.n_classes)
        table = problem.Table(Counted(data.X), np.zeros(n_features, np.int64))
        target = problem.Target(Counted(data.y.astype(np.int32 if classes else float)[:, None]), classes)
        rules = problem.Rules("gini" if classes else "squared_error", max_depth=depth)
        if self.n_trees > 1:
            rules = replace(rules, max_features=int(n_features**0.5))

        def weights(tree: int) -> np.ndarray | None:
            return np.random.default_rng(tree).poisson(1, n_rows) if self.n_trees > 1 else None

        TALLY.clear()
        plan = plan.make_plan(table, target, rules)
        finder = engines.array_finder(table, target, rules, plan, 1)
        if self.engine == "fused":
            finder = tile_finder(finder, plan, _launch)
        engines.grow_by_level(
            engines.Job(table, target, rules, plan, range(self.n_trees), weights, 1, float), finder
        )
        return TALLY.copy()
