"""What a fit asks of a GPU, as the softgpu emulator counts it. Nothing is timed.

A *launch* is one kernel, CuPy's or gputree's, and a *wait* is the host stopping for the device. *Bytes* are
the distinct 32-byte sectors that each block of threads touches, which is about what would pass through L2.
"""

from __future__ import annotations

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np

from bench.race import Settings
from bench.results import Result
from bench.tables import Data, Source

FIGURES = ("launches", "waits", "bytes per cell")
PER_LEVEL = {"fused": (210, 3, 120), "array": (375, 11, 950)}  # the most of each, for one classification tree


@dataclass(frozen=True)
class Counts:
    """A stump gives the set-up, the sort and one level. A deeper tree gives the mean of the later levels."""

    name: str
    source: Source
    engine: str
    depth: int
    n_trees: int = 1  # more are a random forest
    tags: tuple[str, ...] = ()
    held_out: bool = False

    def measure(self, settings: Settings) -> Result:
        if not find_spec("softgpu"):
            return Result(f"{self.name}: not measured, since softgpu cannot be imported", list(self.tags))
        data = self.source.load(settings.scale)
        self.count(data.head(500), 2)  # compiles
        stump, whole = self.count(data, 1), self.count(data, self.depth)
        stages = {"stump": stump, "per level": (whole - stump) / (self.depth - 1)}
        facts = {
            f"{stage}: {name}": float(value)
            for stage, values in stages.items()
            for name, value in zip(FIGURES, values, strict=True)
        }
        return Result(self.name, list(self.tags), facts=facts)

    def count(self, data: Data, depth: int) -> np.ndarray:
        """The FIGURES of one fit, from a table that is on the device already."""
        import cupy
        import softgpu

        import gputree

        family, size = ("RandomForest", [self.n_trees]) if self.n_trees > 1 else ("DecisionTree", [])
        kind = getattr(gputree, family + ("Classifier" if data.n_classes else "Regressor"))
        model = kind(*size, max_depth=depth, engine=self.engine, device="cuda", random_state=0)
        X, y = cupy.asarray(data.X), cupy.asarray(data.y)
        with softgpu.count() as counts:
            model.fit(X, y)
        return np.array([counts.total("launches"), counts.waits, counts.total("l2") / X.size / self.n_trees])
