"""What is measured, and the targets that it is held to."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any, Protocol

from bench import boosters, fresh, records, results, shapley, tables
from bench import counts as emulated
from bench.contenders import (
    CUML,
    FIRST_RISES,
    INTELEX,
    LIGHTGBM,
    OURS,
    PEERS,
    SKLEARN,
    XGBOOST_HIST,
    YDF_PRESORTED,
    Contender,
    Gputree,
)
from bench.counts import Emulated
from bench.fresh import ColdStart, GpuTests, Scenario
from bench.pictures import Reading, reading_cases
from bench.quality import BoostedQuality, Quality, quality_cases
from bench.race import Case, Settings
from bench.results import Target, fact, fact_less, fact_ratio, seconds, share_of_fit, speedup
from bench.shipping import Shipping, shipping_cases
from bench.sizing import Sizing, sizing_cases
from bench.tables import GENERATED, PUBLIC, Source, continuous, generated

EVERYONE = (OURS, *PEERS)
PAIR = (OURS, SKLEARN)
ARRAY = Contender("gputree array", Gputree, {"engine": "array"})
# Above the table, at 2M x 28: 4 bytes a cell, 180 a row, and 130 for each of 4M cells being searched.
ARRAY_ENGINE_GIGABYTES = 1.1


class Measurable(Protocol):
    name: str
    held_out: bool

    def measure(self, settings: Settings) -> results.Result: ...


@dataclass(frozen=True)
class Suite:
    about: str
    cases: Callable[[Settings], Iterable[Measurable]]
    targets: Sequence[Target]
    seconds: float = float("inf")  # no case starts after this long


SUITES: dict[str, Suite] = {}


def suite(*targets: Target, seconds: float = float("inf")) -> Callable[[Any], None]:
    """Register a generator of cases under its own name, described by its docstring."""

    def register(cases: Any) -> None:
        SUITES[cases.__name__] = Suite(cases.__doc__, cases, targets, seconds)

    return register


def large_files(settings: Settings, frames: bool = False) -> list[Source]:
    return [source for source in tables.folder(settings.data, frames) if source.n_rows >= 9_000]


def large_tables(settings: Settings, n_rows: int = 200_000) -> list[Source]:
    return [
        continuous(n_rows),
        generated("regression", n_rows // 4, 16, n_classes=0),
        *large_files(settings),
        generated("heavy tails", 60_000, 12, n_classes=4, columns=tables.heavy_tails, held_out=True),
        generated(
            "few values, regression", 100_000, 10, n_classes=0, columns=tables.few_values, held_out=True
        ),
        generated("wide, half missing", 10_000, 100, n_classes=3, columns=tables.half_missing, held_out=True),
    ]


def at_depths(
    sources: Iterable[Source],
    contenders: Sequence[Contender],
    depths: Sequence[int | None] = (8, None),
    **fields: Any,
) -> Iterator[Case]:
    for source in sources:
        for depth in depths:
            tag = f"depth {depth}" if depth else "unlimited"
            yield Case(
                f"{source.name}, {tag}", source, contenders, {"max_depth": depth}, tags=(tag,), **fields
            )


def over_sklearn(step: str = "fit", of: str = OURS.name) -> results.Figure:
    return speedup([SKLEARN.name], step, of)


def by_origin(*targets: Target) -> list[Target]:
    """Each for the public tables, and then apart for the generated ones."""
    return [
        replace(target, label=f"{origin.title()}: {target.label}", tags=(origin, *target.tags))
        for origin in (PUBLIC, GENERATED)
        for target in targets
    ]


def mean_and_worst(label: str, figure: results.Figure, mean: float, worst: float) -> list[Target]:
    return by_origin(
        Target(label, figure, "at least", mean, mean=True), Target(label, figure, "at least", worst)
    )


ONE_TREE = mean_and_worst("fit, against the fastest peer", speedup(), 4, 2.5)
FORESTS = {
    "forest": {"model": "RandomForest", "n_estimators": 12},
    "extra trees": {"model": "ExtraTrees", "n_estimators": 12},
}


@suite(*ONE_TREE)
def trees(settings: Settings) -> Iterator[Case]:
    """One tree on large tables, against every peer"""
    return at_depths(large_tables(settings), EVERYONE)


@suite(*ONE_TREE)
def shapes(settings: Settings) -> Iterator[Case]:
    """One tree on each kind of column, row and target"""
    size = (20_000, 20)
    sources = [
        generated("few values", *size, columns=tables.few_values),
        generated("one-hot", 20_000, 100, columns=tables.one_hot),
        generated("half missing", *size, columns=tables.half_missing),
        generated("float64", *size, columns=tables.doubles),
        generated("frame of numbers", *size, columns=tables.number_frame),
        generated("frame of strings", *size, columns=tables.string_frame),
        generated("sorted rows", *size).changed(tables.sorted_rows),
        generated("duplicated rows", *size).changed(tables.duplicated_rows),
        generated("weights", *size).changed(tables.weighted),
        generated("30 classes", *size, n_classes=30),
        generated("narrow", 100_000, 4),
        generated("skewed", *size, columns=tables.skewed),
        generated("useful columns last", 20_000, 100, n_classes=0, columns=tables.reversed_columns),
        generated("target of noise", 50_000, 20, n_classes=0).changed(tables.shuffled_target),
        generated("target with outliers", 50_000, 20, n_classes=0).changed(tables.outliers),
        tables.sparse_text(10_000, 2_000),
    ]
    return at_depths(sources, EVERYONE)


@suite(*ONE_TREE)
def extremes(settings: Settings) -> Iterator[Case]:
    """One tree with the most rows, features, classes and levels"""
    yield from at_depths([generated("long", 5_000_000, 4), generated("wide", 10_000, 5_000)], EVERYONE, [4])
    yield from at_depths([generated("1,000 classes", 10_000, 20, n_classes=1_000)], EVERYONE)
    yield from at_depths([generated("stump", 200_000, 28)], EVERYONE, [1])
    yield from at_depths([tables.alternating(10_000)], PAIR, [None])  # binning would end the tree at once


@suite(*by_origin(Target("fit, against scikit-learn", over_sklearn(of=ARRAY.name), "at least", 0.7)))
def array(settings: Settings) -> Iterator[Case]:
    """The array engine on NumPy: one tree, and forests of four"""
    sources, pair = large_tables(settings), (ARRAY, SKLEARN)
    yield from at_depths(sources, pair)
    for source, (kind, params) in product(sources, FORESTS.items()):
        yield Case(f"{source.name}, {kind}", source, pair, params | {"n_estimators": 4})


SHARED_OPTIONS: list[dict[str, Any]] = [
    {"min_samples_split": 0.01},
    {"min_samples_leaf": 20},
    {"min_weight_fraction_leaf": 0.001},
    {"min_impurity_decrease": 1e-4},
    {"max_features": "sqrt"},
    {"max_leaf_nodes": 200},
    {"max_leaf_nodes": 5000},
    {"monotonic_cst": FIRST_RISES},
    {"splitter": "random"},
    {"model": "ExtraTree"},
]
CLASSIFIER_OPTIONS: list[dict[str, Any]] = [
    {"criterion": "entropy"},
    {"class_weight": "balanced"},
    {"ccp_alpha": 1e-4},
]
REGRESSOR_OPTIONS = [{"criterion": name} for name in ("squared_error", "absolute_error", "poisson")]


@suite(
    *by_origin(
        Target("each option, against scikit-learn's", over_sklearn(), "at least", 3, tags=("option",))
    ),
    Target("Sparse text, against scikit-learn", over_sklearn(), "at least", 1, tags=("sparse",)),
)
def options(settings: Settings) -> Iterator[Case]:
    """Each criterion and option, against the same in scikit-learn"""
    files = ("adult", "california_housing", "bank_marketing", "bike_sharing", "diamonds")
    sources = [generated("classes", 20_000, 20), generated("regression", 20_000, 12, n_classes=0)]
    for source in sources + [source for source in large_files(settings) if source.name in files]:
        regression = "regression" in source.tags
        variants = [
            (", ".join(f"{name}={value}" for name, value in option.items()), source, option)
            for option in (*(REGRESSOR_OPTIONS if regression else CLASSIFIER_OPTIONS), *SHARED_OPTIONS)
        ]
        variants.append(("sample_weight", source.changed(tables.weighted), {}))
        variants.append(("two outputs", source.changed(tables.two_outputs), {}))
        for label, variant, option in variants:
            if option.get("criterion") == "poisson":
                variant = variant.changed(tables.counts)
            yield Case(f"{source.name}, {label}", variant, PAIR, option, tags=("option",))
    yield from at_depths([tables.sparse_text(10_000, 20_000)], PAIR)


@suite(Target("Fit, against LightGBM", speedup([LIGHTGBM.name]), "at least", 1))
def frames(settings: Settings) -> Iterator[Case]:
    """One tree from a DataFrame with strings"""
    strings = generated("frame of strings", 100_000, 12, columns=tables.string_frame)
    return at_depths([strings, *large_files(settings, frames=True)], (OURS, LIGHTGBM))


@suite(
    Target("Score, over scikit-learn's", fact_ratio("gputree", "sklearn"), "at least", 1, mean=True),
    Target("Score, less scikit-learn's", fact_less("gputree", "sklearn"), "at least", -0.02, ""),
    Target(
        "The same with junk", fact_less("gputree, with junk", "sklearn, with junk"), "at least", -0.02, ""
    ),
    Target("Score that junk costs", fact_less("gputree", "gputree, with junk"), "at most", 0.02, ""),
    Target(
        "Importance of junk, over the least useful column's",
        fact_ratio("importance of junk", "importance of the least useful"),
        "at most",
        1,
    ),
    Target(
        "Signal in 300 labels: score, over that with no penalty",
        fact_ratio("gputree", "gputree, no penalty"),
        "at least",
        0.9,
        tags=("signal",),
    ),
)
def quality(settings: Settings) -> Iterator[Quality]:
    """Test scores on raw frames, with and without an identifier and 700 labels of noise"""
    return quality_cases(settings.data)


@suite(
    Target("Five folds, over a plain fit", fact_ratio("five folds", "fit"), "at most", 8, tags=("sizeable",)),
    Target("The same on iris", fact_ratio("five folds", "fit"), "at most", 8, tags=("tiny",)),
    Target("prune, over a refit", fact_ratio("prune", "fit"), "at most", 1),
)
def sizing(settings: Settings) -> Iterator[Sizing]:
    """Choosing ccp_alpha by cross-validation, and pruning a fitted tree"""
    return sizing_cases(settings.data)


@suite(Target("Fit, against scikit-learn", over_sklearn(), "at least", 1))
def small(settings: Settings) -> Iterator[Case]:
    """Small tables fitted again and again, as in a grid search"""
    sources = [
        tables.iris(),
        generated("classes", 500, 10),
        generated("regression", 500, 10, n_classes=0),
        generated("frame of numbers", 500, 10, columns=tables.number_frame),
        generated("few values", 2_000, 4, columns=tables.few_values),
        generated("classes", 5_000, 20, n_classes=5),
        *(source for source in tables.folder(settings.data) if source.n_rows <= 5_000),
    ]
    return at_depths(sources, PAIR, (3, None))


@suite(
    Target("Batch, against scikit-learn", over_sklearn("predict"), "at least", 3, mean=True, tags=("dense",)),
    Target("Batch, against scikit-learn", over_sklearn("predict"), "at least", 3, tags=("dense",)),
    Target("Sparse batch, against scikit-learn", over_sklearn("predict"), "at least", 1, tags=("sparse",)),
    Target("One row, against scikit-learn", over_sklearn("predict_one"), "at least", 1),
)
def predict(settings: Settings) -> Iterator[Case]:
    """One tree's predictions, for the whole table and for one row"""
    steps = ("predict", "predict_one")
    for case in at_depths(large_tables(settings, 100_000), PAIR, steps=steps):
        yield replace(case, tags=(*case.tags, "dense"))
    yield from at_depths([tables.sparse_text(10_000, 20_000)], PAIR, steps=steps)


@suite(*records.TARGETS)
def rows(settings: Settings) -> Iterator[Scenario]:
    """Predicting for a dict, a Series, a list of dicts and a frame of one row"""
    return records.scenarios()


@suite(
    Target("find_best_split, against a scikit-learn stump", over_sklearn("find_best_split"), "at least", 1)
)
def splits(settings: Settings) -> Iterator[Case]:
    """The public split functions"""
    for source in [tables.iris(), *large_tables(settings)]:
        yield Case(source.name, source, PAIR, steps=("impurity", "find_best_split", "split_gains"))


FOREST_RIVALS = (OURS, CUML, INTELEX, SKLEARN, YDF_PRESORTED)
FOREST_USE = (
    *mean_and_worst("batch prediction, against the fastest peer", speedup(step="predict"), 3, 1.5),
    Target("One row, against scikit-learn", over_sklearn("predict_one"), "at least", 10),
    Target("Peak memory of a fit, over scikit-learn's", results.peak_over_sklearn, "at most", 1),
)
FOREST_STEPS = ("fit", "predict", "predict_one")


@suite(*mean_and_worst("fit, against the fastest peer", speedup(), 2.5, 1.7), *FOREST_USE)
def forests(settings: Settings) -> Iterator[Case]:
    """Random forests and extra trees, 12 of each: fit, predict and memory"""
    for source, (kind, params) in product(large_tables(settings, 80_000), FORESTS.items()):
        yield Case(f"{source.name}, {kind}", source, FOREST_RIVALS, params, FOREST_STEPS)


@suite(*FOREST_USE)
def large_forests(settings: Settings) -> Iterator[Case]:
    """Random forests of the default 100 trees, on up to 20,000 rows: predict and memory"""
    for source in large_tables(settings, 80_000):
        fewer, params = (
            source.changed(lambda data: data.head(20_000)),
            FORESTS["forest"] | {"n_estimators": 100},
        )
        yield Case(source.name, fewer, FOREST_RIVALS, params, FOREST_STEPS)


@suite(
    Target("Score below scikit-learn's, over its range across seeds", results.score_shortfall, "at most", 1)
)
def forest_quality(settings: Settings) -> Iterator[Case]:
    """Test scores of 12 trees over four seeds, on 4,000 rows"""
    for source in large_tables(settings, 80_000):
        yield Case(
            source.name, source.changed(lambda data: data.head(4_000)), PAIR, FORESTS["forest"], min_runs=4
        )


def over_binned(step: str = "fit") -> results.Figure:
    return speedup([peer.name for peer in boosters.BINNED], step)


MORE_ROUNDS = replace(boosters.OURS, name="ten times the rounds", params={"n_estimators": 100})


@suite(
    Target("Fit, against the fastest that bins", over_binned(), "at least", 1, mean=True),
    Target("Fit, against the fastest that bins", over_binned(), "at least", 0.6),
    Target("Fit, against XGBoost exact", speedup([boosters.XGBOOST_EXACT.name]), "at least", 5, mean=True),
    Target("Fit, against scikit-learn's exact boosting", over_sklearn(), "at least", 20, mean=True),
    Target("Batch, against the fastest peer", over_binned("predict"), "at least", 2, mean=True),
    Target("Batch, against the fastest peer", over_binned("predict"), "at least", 2),
    Target("One row, against the fastest peer", over_binned("predict_one"), "at least", 1),
    Target("Peak memory for ten times the rounds", results.peak_over_ours(MORE_ROUNDS.name), "at most", 1.1),
)
def boosting(settings: Settings) -> Iterator[Case]:
    """Gradient boosting: fit, predict and memory"""
    contenders, steps = (boosters.OURS, *boosters.BINNED, *boosters.EXACT), ("fit", "predict", "predict_one")
    for source in large_tables(settings):
        for tag, params in boosters.SETTINGS.items():
            yield Case(f"{source.name}, {tag}", source, contenders, params, steps, (tag,))
    source, params = continuous(500_000), boosters.SETTINGS["depth 3"] | {"n_estimators": 10}
    yield Case(f"memory, {source.name}", source, (boosters.OURS, MORE_ROUNDS), params)


@suite(
    *(
        Target(
            f"{kind}: score, less LightGBM's",
            fact_less("gputree", "lightgbm"),
            "at least",
            -0.01,
            "",
            tags=(kind,),
        )
        for kind in ("Arrays", "Frames")
    )
)
def boosting_quality(settings: Settings) -> Iterator[BoostedQuality]:
    """Gradient boosting's test AUC or R², on arrays and on raw frames"""
    strings = generated("strings", 24_000, 12, columns=tables.string_frame)
    kinds = {"Arrays": large_tables(settings), "Frames": [strings, *large_files(settings, frames=True)]}
    for kind, sources in kinds.items():
        for source, setting in product(sources, boosters.SETTINGS):
            name = f"{kind.lower()}: {source.name}, {setting}"
            yield BoostedQuality(name, source, setting, (kind,), source.held_out)


@suite(
    *(
        Target(f"{step}, over the fit's time", share_of_fit(step), "at most", 1)
        for step in ("save", "load", "to_sklearn")
    ),
    Target("pickle, against scikit-learn", over_sklearn("pickle"), "at least", 1),
    Target("export_text, against scikit-learn", over_sklearn("export_text"), "at least", 1),
)
def export(settings: Settings) -> Iterator[Case]:
    """Storing and exporting a tree of 100,000 nodes; pickling trees and forests"""
    source = generated("regression", 50_001, 28, n_classes=0)  # a leaf for each row
    yield Case(
        source.name, source, PAIR, steps=("fit", "save", "load", "to_sklearn", "pickle", "export_text")
    )
    for source in large_files(settings):
        if source.name in ("adult", "diamonds", "letter"):
            yield Case(f"{source.name}, one tree", source, PAIR, steps=("fit", "pickle"))
            yield Case(f"{source.name}, forest", source, PAIR, FORESTS["forest"], ("fit", "pickle"))


@suite(
    Target("Predictions that differ, once shipped", fact("rows that differ"), "at most", 0, ""),
    *(
        Target(step, fact(f"{step}, s"), "at most", 1, " s")
        for step in ("export_onnx", "export_sql", "save to a stream", "load from a stream")
    ),
)
def shipping(settings: Settings) -> Iterator[Shipping]:
    """Trees and forests of raw frames in onnxruntime, SQLite and DuckDB, and through open files"""
    yield from shipping_cases(settings)


@suite(
    Target("Share of the leaves shown, of up to 32", fact("share of leaves shown"), "at least", 1, ""),
    Target("Smallest text", fact("smallest text"), "at least", 7, " pt"),
    Target("Width", fact("width"), "at most", 8.27, " in"),
    Target("Height", fact("height"), "at most", 11, " in"),
    Target(
        "rules: time per letter, for ten times the rows",
        fact_ratio("large: seconds per letter", "small: seconds per letter"),
        "at most",
        1.5,
    ),
)
def pictures(settings: Settings) -> Iterator[Reading]:
    """The compact picture on one page, and one rule for each leaf"""
    return reading_cases(settings)


TENTH = Contender("a tenth of the rows", Gputree, change=tables.tenth_of_rows)
ONE_THREAD = Contender("one thread", Gputree, {"n_jobs": 1})
TWO_THREADS = Contender("two threads", Gputree, {"n_jobs": 2})


@suite(
    Target("Time for ten times the rows", speedup([OURS.name], of=TENTH.name), "at most", 14),
    *by_origin(
        Target("two threads, against one", speedup([ONE_THREAD.name], of=TWO_THREADS.name), "at least", 1.7)
    ),
)
def scaling(settings: Settings) -> Iterator[Case]:
    """More rows, and more threads"""
    long = [continuous(1_000_000), generated("few values", 1_000_000, 28, columns=tables.few_values)]
    for case in at_depths(long, (OURS, TENTH), [8]):
        yield replace(case, name=f"rows: {case.name}")
    public = [source for source in large_files(settings) if source.n_rows >= 27_000]  # and a tenth to test
    sources = [continuous(), generated("regression", 200_000, 28, n_classes=0), *public]
    for case in at_depths(sources, (TWO_THREADS, ONE_THREAD)):
        yield replace(case, name=f"threads: {case.name}")


NARROWER = Contender("a tenth of the outputs or classes", Gputree, change=tables.tenth_of_channels)


@suite(
    Target("Fit, against scikit-learn", over_sklearn(), "at least", 1.5),
    Target(
        "Time for ten times the outputs or classes", speedup([OURS.name], of=NARROWER.name), "at most", 10
    ),
    *(
        Target(f"60 x 5 with 300 outputs in a new process, {task}", fact(task), "at most", 0.02, " s")
        for task in ("regression", "classification")
    ),
)
def cliffs(settings: Settings) -> Iterator[Case | Scenario]:
    """Hundreds of outputs or classes"""
    contenders = (OURS, NARROWER, SKLEARN)
    source = generated("200 noise outputs", 5_000, 10, 0).changed(partial(tables.noise_outputs, 200))
    yield from at_depths([source], contenders, [8])
    source = generated("300 random classes", 20_000, 10, 300).changed(tables.shuffled_target)
    yield Case(
        f"{source.name}, entropy, depth 3", source, contenders, {"criterion": "entropy", "max_depth": 3}
    )
    yield Scenario("300 noise outputs 60 x 5, default engine", fresh.many_outputs)


@suite(
    Target(
        "Extra memory of a fused fit, over the table's",
        results.peak_over_table,
        "at most",
        3,
        tags=("fused",),
    ),
    Target(
        "Extra memory of the array engine",
        results.peak_gigabytes,
        "at most",
        ARRAY_ENGINE_GIGABYTES,
        " GB",
        tags=("array",),
    ),
)
def memory(settings: Settings) -> Iterator[Case]:
    """Peak memory above the table"""
    for engine, n_rows, depths in [("fused", 1_000_000, (8, None)), ("array", 2_000_000, (4,))]:
        contender = replace(OURS, params={"engine": engine})
        for case in at_depths([continuous(n_rows)], [contender], depths):
            yield replace(case, name=f"{engine}: {case.name}", tags=(engine,))


@suite(
    Target("Kernels compiled to fit iris", fact("kernels compiled"), "at most", 0, "", tags=("iris",)),
    Target(
        "Compiling, in the first fused fit",
        fact("empty cache: start-up"),
        "at most",
        15,
        " s",
        tags=("fused",),
    ),
    Target("Loading, in a later process", fact("full cache: start-up"), "at most", 1, " s", tags=("fused",)),
    *(
        Target(f"First {step}, over the array engine's", fact(f"{step}: auto over array"), "at most", 1.2)
        for step in ("fit", "predict")
    ),
    Target("Compiling in the background", fact("child's time"), "at most", 15, " s"),
    Target(
        "Calls without kernels in a second run", fact("second run: calls without kernels"), "at most", 0, ""
    ),
    *(
        Target(f"Slowest one-row request, {cache}", fact(f"{cache}: slowest request"), "at most", 0.1, " s")
        for cache in ("empty cache", "full cache")
    ),
)
def cold(settings: Settings) -> Iterator[ColdStart | Scenario]:
    """The first calls of a new process, with an empty kernel cache and then a full one"""
    yield ColdStart("iris", "iris", "auto", ("empty cache",), ("iris",))
    yield ColdStart(
        f"{continuous().name}, fused", "continuous", "fused", ("empty cache", "full cache"), ("fused",)
    )
    yield Scenario("first call, 20 trees on 45k x 19", fresh.first_call)
    yield Scenario("second run, 20 trees on 45k x 19", fresh.second_run)
    yield Scenario("one-row requests, 100 trees on 45k x 19", partial(fresh.serving, fresh.save_a_forest))
    yield Scenario("one-row requests, a booster of 2,600 trees", partial(fresh.serving, fresh.save_a_booster))


@suite(
    Target("Classes: launches per level", fact("launches"), "at most", 25, "", tags=("classes",)),
    Target("Classes: bytes per cell and level", fact("bytes per cell"), "at most", 15, "", tags=("classes",)),
    Target("Others: launches per level", fact("launches"), "at most", 35, "", tags=("others",)),
    Target("Others: bytes per cell and level", fact("bytes per cell"), "at most", 25, "", tags=("others",)),
    Target("Waits per level", fact("waits"), "at most", 2, ""),
    Target("Boosting: launches per level", fact("launches"), "at most", 15, "", tags=("boosting",)),
    Target("Boosting: waits per level", fact("waits"), "at most", 1, "", tags=("boosting",)),
    Target("Host's time per launch", fact("microseconds per launch"), "at most", 50, " µs"),
    Target("Launches of 32 trees, over those of 4", fact_ratio("32 trees", "4 trees"), "at most", 1.5),
    Target("Registers for histograms", fact("registers for histograms"), "at most", 64, ""),
    Target("Registers of any kernel", fact("registers"), "at most", 128, ""),
    Target("Bytes spilled", fact("bytes spilled"), "at most", 0, ""),
    Target("Memory beyond 2 bytes a cell and 64 a row", fact("fixed part, MB"), "at most", 1400, " MB"),
    Target("Bytes a row, with fractional weights", fact("bytes per row"), "at most", 64, ""),
    Target("Kernels that a second process compiles", fact("second: kernels compiled"), "at most", 0, ""),
)
def counts(settings: Settings) -> Iterator[Emulated]:
    """Launches, waits, bytes, registers and memory of the GPU path, under the softgpu emulator"""
    flipped = generated("flipped labels", 300_000, 30).changed(emulated.with_flipped_labels)
    yield Emulated(flipped.name, emulated.per_level, flipped, ("classes",))
    frames = [source for source in tables.folder(settings.data, frames=True) if source.n_rows >= 40_000]
    for source in [generated("regression", 300_000, 30, n_classes=0), *frames]:
        yield Emulated(source.name, emulated.per_level, source, ("others",), source.held_out)
    for name, n_classes in ("classes", 2), ("regression", 0):
        source = generated(name, 50_000, 28, n_classes)
        for size, params in boosters.SETTINGS.items():
            limits = {name: limit for name, limit in params.items() if name.startswith("max_")}
            per_level = partial(emulated.per_boosted_level, **limits)
            yield Emulated(f"boosting, {source.name}, {size}", per_level, source, ("boosting",))
    for source in frames[:1]:
        yield Emulated(f"boosting, {source.name}", emulated.per_boosted_level, source, ("boosting",))
    yield Emulated("a late round of boosting, 1M x 28", emulated.late_round, generated("", 1_000_000, 28))
    terrain = [source for source in tables.folder(settings.data) if source.name.startswith("covertype")]
    for source in terrain or [generated("terrain", 5_000, 54, n_classes=7, columns=tables.terrain)]:
        yield Emulated(f"forests on 5,000 rows of {source.name}", emulated.forest_launches, source)
    yield Emulated(f"host, {flipped.name}", emulated.host_time, flipped)
    yield Emulated(f"memory, {flipped.name}", emulated.memory, flipped)
    for name, n_classes in ("classes", 2), ("regression", 0):
        yield Emulated(f"rows, {name}", emulated.bytes_per_row, generated(name, 300_000, 8, n_classes))
    yield Emulated("kernels", emulated.registers, generated("", 20_000, 4))
    yield Emulated("two processes", emulated.second_process, flipped)


@suite(*shapley.TARGETS)
def shap(settings: Settings) -> Iterator[shapley.ShapCase]:
    """SHAP values against shap, shapiq and Woodelf, on one thread"""
    return shapley.shap_cases(large_files(settings) or [generated("continuous", 20_000, 12)])


@suite(
    Target("Exit status of pytest -m smoke", fact("exit status"), "at most", 0, ""),
    Target("1M x 50, depth 6", seconds(), "at most", 0.01, " s", tags=("1M",)),
    Target("10M x 28, depth 16", seconds(), "at most", 0.1, " s", tags=("10M",)),
    Target("The same on the array engine", seconds(of=ARRAY.name), "at most", 3, " s", tags=("10M",)),
    Target("Predicting 10M x 28", seconds("predict"), "at most", 0.005, " s", tags=("10M",)),
    Target("Forest of 100 trees on 465k x 54", seconds(), "at most", 0.4, " s", tags=("forest",)),
    Target("Boosting on 10M x 28, 100 rounds, depth 6", seconds(), "at most", 2, " s", tags=("boosting",)),
    seconds=480,
)
def gpu(settings: Settings) -> Iterator[Case | GpuTests]:
    """The tests and the targets on a GPU"""
    from_host = Contender("gputree from host", Gputree, from_host=True)
    on_cpu = Contender("gputree on the CPU", Gputree, {"device": "cpu"}, from_host=True)
    rivals = (OURS, from_host, on_cpu, CUML, XGBOOST_HIST)
    deep = {"max_depth": 16}
    yield GpuTests("pytest -m smoke", seconds=300)
    yield Case(
        "1M x 50, depth 6", generated("continuous", 1_000_000, 50), rivals, {"max_depth": 6}, tags=("1M",)
    )
    source = generated("continuous", 10_000_000, 28)
    yield Case("10M x 28, depth 16", source, (OURS, ARRAY, *rivals[1:]), deep, ("fit", "predict"), ("10M",))
    pair, params = (boosters.OURS, boosters.XGBOOST_HIST), boosters.SETTINGS["depth 6"]
    yield Case("boosting, 10M x 28, depth 6", source, pair, params, ("fit", "predict"), ("boosting",))
    source = generated("terrain", 465_000, 54, n_classes=7, columns=tables.terrain)
    forest = {"model": "RandomForest", "n_estimators": 100, "max_depth": 30}
    yield Case("forest, 465k x 54, depth 30", source, (OURS, on_cpu, CUML), forest, tags=("forest",))
    yield from at_depths(large_files(settings), (OURS, on_cpu, CUML, XGBOOST_HIST), [16])


@suite(Target("Memory for 300M x 28, depth 16", results.gigabytes_with_table, "at most", 80, " GB"))
def gpu_largest(settings: Settings) -> Iterator[Case]:
    """A table that needs a GPU of 80 GB, and as much memory on the host"""
    yield Case("300M x 28, depth 16", generated("continuous", 300_000_000, 28), [OURS], {"max_depth": 16})
