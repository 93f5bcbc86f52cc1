"""The command line."""

from __future__ import annotations

import argparse
import json
import platform
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import asdict, fields
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import joblib
import psutil

from bench.race import Settings
from bench.report import HEADING, Run, case_text, verdict_text
from bench.results import ALL_PEERS, PEER_NAMES
from bench.suites import SUITES, Measurable
from bench.tables import PUBLIC


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Time gputree beside the peers that are installed, and check its targets.",
        epilog="suites:\n" + "\n".join(f"  {name:<18}{suite.about}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "--suite",
        nargs="+",
        choices=[*SUITES, "all"],
        metavar="NAME",
        help="or all; default: trees, or gpu on a GPU",
    )
    add("--device", default="cpu", help="cpu (the default), cuda or cuda:N")
    add("--data", type=Path, metavar="DIR", help="a folder of Parquet files, each with a column named target")
    add("--only", default="", metavar="SUBSTRING", help="only cases with this in their name")
    add(
        "--peers",
        nargs="*",
        choices=PEER_NAMES,
        metavar="NAME",
        help=f"none, or some of: {' '.join(PEER_NAMES)}",
    )
    choice = parser.add_mutually_exclusive_group().add_argument
    choice("--held-out", action="store_true", help="run the tables kept out of tuning, instead of the others")
    choice("--public", action="store_true", help="run only the tables in DIR, the held-out ones included")
    add(
        "--threads",
        type=int,
        default=joblib.cpu_count(only_physical_cores=False),
        metavar="N",
        help="for everyone",
    )
    add("--repeats", type=int, default=5, metavar="N", help="the most timed runs for each contender (5)")
    add("--budget", type=float, default=0.4, metavar="SECONDS", help="for a slower peer's repeats (0.4)")
    add(
        "--limit",
        type=float,
        default=2,
        metavar="SECONDS",
        help="when a peer that has lost may be stopped (2)",
    )
    add("--scale", type=float, default=1, metavar="FRACTION", help="of each table's rows, for a quick trial")
    add("--json", type=Path, metavar="FILE", help="write the results here, after each case")
    options = parser.parse_args(arguments)

    on_gpu = options.device != "cpu"
    usable = [peer.name for peer in ALL_PEERS if peer.installed and (on_gpu or peer.name != "cuml")]
    options.peers = usable if options.peers is None else options.peers
    options.suite = options.suite or ["gpu" if on_gpu else "trees"]
    if "all" in options.suite:
        options.suite = [name for name in SUITES if on_gpu or not name.startswith("gpu")]
    if not re.fullmatch(r"cpu|cuda(:\d+)?", options.device):
        parser.error("--device must be cpu, cuda or cuda:N")
    if any(name.startswith("gpu") for name in options.suite) and not on_gpu:
        parser.error("the gpu suites need --device cuda")
    if absent := sorted(set(options.peers) - set(usable)):
        parser.error(f"not installed, or not for this device: {', '.join(absent)}")
    if options.data and not any(options.data.glob("*.parquet")):
        parser.error(f"no Parquet files in {options.data}")
    if options.public and not options.data:
        parser.error("--public needs --data")
    if not 0 < options.scale <= 1 or min(options.threads, options.repeats) < 1:
        parser.error("--scale must be above 0 and at most 1, and --threads and --repeats at least 1")
    return options


def describe_machine(settings: Settings) -> dict[str, Any]:
    processor = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    machine = {
        "processor": processor[0],
        "threads": settings.threads,
        "memory": f"{psutil.virtual_memory().total / 2**30:.0f} GiB",
        "Python": platform.python_version(),
    }
    if settings.device != "cpu":
        machine["GPU"] = gpu_name(settings.device)
    modules = [peer.library.module.split(".")[0] for peer in ALL_PEERS if peer.name in settings.peers]
    packages = packages_distributions()
    return machine | {packages[name][0]: version(packages[name][0]) for name in ["numpy", "numba", *modules]}


def gpu_name(device: str) -> str:
    """Asked in another process, because CUDA does not survive a fork. Exits if there is no such GPU."""
    script = (
        "import sys, numpy, gputree.runtime.devices as devices\n"
        "number = int(devices.resolve(sys.argv[1], numpy.empty(0)).partition(':')[2])\n"
        "import cupy; print(cupy.cuda.runtime.getDeviceProperties(number)['name'].decode())"
    )
    answer = subprocess.run([sys.executable, "-c", script, device], capture_output=True, text=True)
    if answer.returncode:
        sys.exit(answer.stderr.strip().splitlines()[-1])
    return answer.stdout.strip()


def command(suite: str, options: argparse.Namespace) -> str:
    """What repeats one suite, without this machine's paths."""
    words = ["python", "-m", "bench", "--suite", suite]
    words += ["--device", options.device] * (options.device != "cpu")
    words += ["--data", "DIR"] * bool(options.data)
    words += ["--held-out"] * options.held_out + ["--public"] * options.public
    words += ["--only", options.only] * bool(options.only)
    words += ["--scale", f"{options.scale:g}"] * (options.scale < 1)
    return shlex.join(words)


def is_chosen(case: Measurable, options: argparse.Namespace) -> bool:
    if options.only not in case.name:
        return False
    if options.public:
        return PUBLIC in getattr(getattr(case, "source", None), "tags", ())
    return case.held_out == options.held_out


def main(arguments: Sequence[str]) -> int:
    """The status is 1 if gputree failed a case or its tests; a missed target only shows in the report."""
    options = parse(arguments)
    settings = Settings(**{field.name: getattr(options, field.name) for field in fields(Settings)})
    machine = describe_machine(settings)
    print(", ".join(f"{name} {value}" for name, value in machine.items()))
    runs: list[Run] = []
    for name in options.suite:
        if not (cases := [case for case in SUITES[name].cases(settings) if is_chosen(case, options)]):
            continue
        runs.append(run := Run(name, options.held_out, command(name, options), machine, []))
        print(f"\n== {run.title} ==\n{HEADING}", flush=True)
        start = time.perf_counter()
        for case in cases:
            if time.perf_counter() - start > SUITES[name].seconds:
                print(f"{case.name}\n  not run: out of time")
                continue
            run.results.append(result := case.measure(settings))
            print("\n".join(case_text(result)), flush=True)
            if options.json:
                stored = [asdict(each) | {"targets": list(map(asdict, each.verdicts()))} for each in runs]
                options.json.write_text(json.dumps(stored, indent=1))
        scaled = f", at {settings.scale:g} of the rows that they are set for" if settings.scale < 1 else ""
        print(f"\nTargets{scaled} ({time.perf_counter() - start:.0f} s)")
        print("\n".join(map(verdict_text, run.verdicts())), flush=True)
    if not runs:
        sys.exit("No case matches.")
    return int(
        any(result.failed or result.facts.get("exit status") for run in runs for result in run.results)
    )


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
