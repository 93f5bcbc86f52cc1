"""Where and how a call runs. Settings change its time, and never its result."""

from typing import NamedTuple

from gputree.runtime import devices

ENGINES = ("auto", "array", "fused")


class Settings(NamedTuple):
    engine: str = "auto"
    device: str = "auto"
    n_threads: int = 1


def resolve_engine(engine: str, device: str) -> str:
    """Check an ``engine`` parameter. "auto" remains only where there is a choice."""
    if engine not in ENGINES:
        raise ValueError(f'engine must be "auto", "array" or "fused", not {engine!r}.')
    problem = device != "cpu" and devices.cuda_compiler_problem()
    if problem and engine == "fused":
        raise RuntimeError(f'engine="fused" cannot run on {device}: {problem}')
    return "array" if problem else engine
