"""Times operators beside eager PyTorch's, after comparing their results, and lists them with the worst gap first."""

import argparse
import json
import os
import re
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean, median

from tools.bench.measure import Worker
from tools.bench.operators.cases import VARIANTS

RUNTIMES = ("modelrun", "pytorch")
SLOWEST_ON_TARGET = 0.9
NOTICEABLE_MEGABYTES = 8


@dataclass
class Result:
    """By runtime."""

    seconds: dict[str, float] = field(default_factory=dict)
    megabytes: dict[str, float] = field(default_factory=dict)
    failure: str = ""

    @property
    def ratio(self) -> float:
        return self.seconds["pytorch"] / self.seconds["modelrun"] if self.seconds else 0

    @property
    def wastes_memory(self) -> bool:
        return self.megabytes.get("modelrun", 0) > 2 * max(self.megabytes.get("pytorch", 0), NOTICEABLE_MEGABYTES)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.operators", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regular expression that selects rows by name")
    parser.add_argument("--measure", nargs="+", choices=("time", "memory"), default=["time", "memory"])
    parser.add_argument("--threads", type=int, default=2, help="also limits the benchmark to that many cores")
    parser.add_argument("--rounds", type=int, default=5, help="how many turns each runtime gets")
    parser.add_argument("--seconds", type=float, default=0.02, help="the length of a turn")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    arguments.names = [name for name in VARIANTS if re.search(arguments.pattern, name)]
    if not arguments.names:
        parser.error(f"no row's name matches {arguments.pattern}")
    return arguments


def measure(arguments: argparse.Namespace) -> dict[str, Result]:
    # call_op() uses every core that it is allowed.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.threads])
    results = {name: Result() for name in arguments.names}
    command = "tools.bench.operators.worker"
    with (
        Worker("modelrun", command, [arguments.threads]) as ours,
        Worker("pytorch", command, [arguments.threads]) as theirs,
    ):
        workers = {"modelrun": ours, "pytorch": theirs}
        for name, result in results.items():
            if "memory" in arguments.measure and VARIANTS[name].inputs.is_large:
                result.megabytes = {runtime: worker.ask("peak_memory", name) for runtime, worker in workers.items()}
        for name, result in results.items() if "time" in arguments.measure else ():
            result.failure = ours.ask("choose", name) or theirs.ask("choose", name)
            if result.failure:
                continue
            samples: dict[str, list[float]] = {runtime: [] for runtime in workers}
            for _ in range(arguments.rounds):
                for runtime, worker in workers.items():
                    samples[runtime] += worker.ask("sample", arguments.seconds)
            result.seconds = {runtime: median(times) for runtime, times in samples.items()}
    return results


def report(results: dict[str, Result]) -> None:
    print("| operator | ratio | modelrun, µs | PyTorch, µs | modelrun, MB | PyTorch, MB | note |")
    print("| --- | ---: | ---: | ---: | ---: | ---: | --- |")
    for name, result in sorted(results.items(), key=lambda entry: entry[1].ratio):
        times = [f"{result.seconds[runtime] * 1e6:.1f}" if result.seconds else "" for runtime in RUNTIMES]
        sizes = [f"{result.megabytes[runtime]:.0f}" if result.megabytes else "" for runtime in RUNTIMES]
        note = result.failure or ("over twice the memory" if result.wastes_memory else "")
        print(f"| {name} | {' | '.join([f'{result.ratio:.2f}x' if result.seconds else '', *times, *sizes, note])} |")
    if ratios := [result.ratio for result in results.values() if result.seconds]:
        slow = sum(ratio < SLOWEST_ON_TARGET for ratio in ratios)
        print(
            f"\nGeometric mean of {len(ratios)} rows: {geometric_mean(ratios):.2f}x; {slow} under {SLOWEST_ON_TARGET}x"
        )


def main() -> int:
    arguments = parse_arguments()
    results = measure(arguments)
    report(results)
    if arguments.json:
        arguments.json.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1))
    return int(any(result.failure for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
