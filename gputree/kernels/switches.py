"""The criteria's and losses' formulas for kernels, which know each by its code and cannot look it up."""

from collections.abc import Callable
from typing import Any

from gputree.formulas.criteria import CRITERIA
from gputree.formulas.losses import LOSSES
from gputree.kernels.jit.compile import inline


def switch(by_code: list[Callable[..., Any] | None]) -> Callable[..., Any]:
    """A function of ``(code, *args)`` that calls ``by_code[code](*args)``, through a chain of ifs."""
    first = next(filter(None, by_code))
    codes = sum(1 << code for code, function in enumerate(by_code) if function is first)
    rest = [None if function is first else function for function in by_code]
    if not any(rest):
        return inline(lambda code, *args: first(*args))
    otherwise = switch(rest)
    return inline(lambda code, *args: first(*args) if codes >> code & 1 else otherwise(code, *args))


term = switch([criterion.term for criterion in CRITERIA])
score = switch([criterion.score for criterion in CRITERIA])
gain = switch([criterion.gain for criterion in CRITERIA])
loss = switch([criterion.loss for criterion in CRITERIA])
terms = switch([each.terms for each in LOSSES])
curvature = switch([each.curvature for each in LOSSES])
