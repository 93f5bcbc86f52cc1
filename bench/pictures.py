"""How much of a tree the compact picture fits on a page, and the time that it and ``rules`` take."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from timeit import repeat
from typing import Any

import gputree
from bench import tables
from bench.race import Settings
from bench.results import Result
from bench.tables import Data, Source


@dataclass(frozen=True)
class Reading:
    name: str
    source: Source
    figures: Callable[[Data, Settings], dict[str, float]]
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        return Result(self.name, [], facts=self.figures(self.source.load(settings.scale), settings))


def _fit(data: Data, **params: Any) -> Any:
    kind = gputree.DecisionTreeClassifier if data.n_classes else gputree.DecisionTreeRegressor
    return kind(**params, random_state=0, engine="array", device="cpu").fit(data.X, data.y)


def _seconds(call: Callable[[], Any], settings: Settings) -> float:
    return min(repeat(call, number=1, repeat=max(settings.repeats, 1)))


def page(data: Data, settings: Settings, **params: Any) -> dict[str, float]:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    model = _fit(data, **params)

    def draw() -> list[Any]:
        labels = gputree.plot_tree(model, style="compact")
        plt.savefig(io.BytesIO(), format="png")
        plt.close()
        return labels

    labels = draw()
    width, height = labels[0].figure.get_size_inches()
    return {
        "share of leaves shown": (len(labels) + 1) / 2 / min(model.get_n_leaves(), 32),
        "smallest text": min(round(text.get_fontsize(), 2) for text in labels[0].axes.texts),
        "width": width,
        "height": height,
        "seconds to a PNG": _seconds(draw, settings),
        "seconds to HTML": _seconds(model._repr_html_, settings),
    }


def rules(data: Data, settings: Settings) -> dict[str, float]:
    facts = {}
    for size, rows in ("small", data.head(len(data.y) // 10)), ("large", data):
        model = _fit(rows)
        n_letters = sum(len(rule["rule"]) for rule in model.rules())
        facts[f"{size}: leaves"] = model.get_n_leaves()
        facts[f"{size}: seconds"] = seconds = _seconds(model.rules, settings)
        facts[f"{size}: seconds per letter"] = seconds / n_letters
    return facts


def reading_cases(settings: Settings) -> Iterator[Reading]:
    strings = tables.generated("frame of strings", 20_000, 12, columns=tables.string_frame)
    for source in [strings, *tables.folder(settings.data, frames=True)]:
        for name, value in ("max_depth", 5), ("max_leaf_nodes", 32):
            figures = partial(page, **{name: value})
            yield Reading(f"{source.name}, {name}={value}", source, figures, source.held_out)
    for source in strings, tables.generated("regression", 50_001, 28, n_classes=0), tables.alternating(3_000):
        yield Reading(f"rules: {source.name}", source, rules)
