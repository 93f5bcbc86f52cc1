"""Models shipped as ONNX, as SQL and through open files: the cost, and whether they predict the same."""

from __future__ import annotations

import io
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from time import perf_counter
from typing import Any

import numpy as np
import pandas as pd

import gputree
from bench import tables
from bench.race import Settings
from bench.results import Result
from bench.tables import Source

MODELS: dict[str, tuple[str, dict[str, Any]]] = {
    "full tree": ("DecisionTree", {}),
    "30 trees of depth 6": ("RandomForest", {"n_estimators": 30, "max_depth": 6}),
    "30 rounds of depth 3": ("GradientBoosting", {"n_estimators": 30}),
}
MOST_ROWS, TESTED_ROWS = 20_000, 2_000


@dataclass(frozen=True)
class Shipping:
    name: str
    source: Source
    model: str
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        data, (family, params) = self.source.load(settings.scale).head(MOST_ROWS), MODELS[self.model]
        kind = getattr(gputree, family + ("Classifier" if data.n_classes else "Regressor"))
        model = kind(**params, random_state=0, device=settings.device).fit(data.X, data.y)
        rows, facts = data.X_test[:TESTED_ROWS], {}
        expected = model.predict(rows)

        def timed(step: str, call: Callable[..., Any], *arguments: Any) -> Any:
            start, result = perf_counter(), call(*arguments)
            facts[f"{step}, s"] = perf_counter() - start
            return result

        graph = timed("export_onnx", gputree.export_onnx, model)
        expression = timed("export_sql", gputree.export_sql, model)
        timed("save to a stream", gputree.save, model, stream := io.BytesIO())
        loaded = timed("load from a stream", gputree.load, io.BytesIO(stream.getvalue()))
        found = [
            timed("onnxruntime", in_onnxruntime, graph, rows),
            timed("SQLite", in_sqlite, expression, rows),
            timed("DuckDB", in_duckdb, expression, rows),
            loaded.predict(rows),
        ]
        differs = ~np.isclose(np.array(found), expected, rtol=1e-12, atol=0)
        facts |= {"ONNX, MB": graph.ByteSize() / 1e6, "SQL, MB": len(expression) / 1e6}
        return Result(self.name, [self.model], facts=facts | {"rows that differ": float(differs.sum())})


def shipping_cases(settings: Settings) -> Iterator[Shipping]:
    made_up = tables.generated("strings", MOST_ROWS, 12, columns=tables.string_frame)
    for source in tables.folder(settings.data, frames=True) or [made_up]:
        for model in MODELS:
            yield Shipping(f"{source.name}, {model}", source, model, source.held_out)


def in_onnxruntime(graph: Any, rows: pd.DataFrame) -> np.ndarray:
    import onnxruntime

    session, inputs = onnxruntime.InferenceSession(graph.SerializeToString()), {}
    for each in session.get_inputs():
        column = rows[each.name]
        if column.dtype.kind == "M":
            column = (column - pd.Timestamp(0, tz=column.dt.tz)) / pd.Timedelta(1, "us")
        inputs[each.name] = column.to_numpy(object if each.type == "tensor(string)" else float)
    return session.run(None, inputs)[0]


def in_sqlite(expression: str, rows: pd.DataFrame) -> list[Any]:
    with closing(sqlite3.connect(":memory:")) as database:
        rows.to_sql("t", database, index=False)
        return [row[0] for row in database.execute(f"SELECT {expression} FROM t")]


def in_duckdb(expression: str, rows: pd.DataFrame) -> list[Any]:
    import duckdb

    table = duckdb.from_df(rows.assign(place=range(len(rows))))
    return [row[0] for row in table.query("t", f"SELECT {expression} FROM t ORDER BY place").fetchall()]
