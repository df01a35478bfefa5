"""One runtime with one model, in a process of its own. It answers one line of JSON to each line that it reads."""

import importlib
import json
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tools.bench.arrays import check_result, load_calls
from tools.bench.runtimes import RUNTIMES

SHORTEST_SAMPLE = 1e-3
"""Seconds. Quicker passes are timed several at once."""


class Session:
    def __init__(self, name: str, folder: Path, threads: int) -> None:
        runtime = RUNTIMES[name]
        importlib.import_module(runtime.library)
        arrays = load_calls(folder / "reference" / "inputs.npz")
        options = json.loads((folder / "reference" / "options.json").read_text())

        start = time.perf_counter()
        self.run = runtime.load(
            folder / str(name if runtime.has_own_file else runtime.starts_from) / runtime.file, threads
        )
        if options["dtype"] and name == "modelrun":
            runtime.module.to(options["dtype"])
        self.calls = [runtime.bind(call) for call in arrays]
        result = self.run(self.calls[0])
        self.startup = time.perf_counter() - start

        self.forget = getattr(runtime.module, "reset", lambda: None)
        self.untimed_calls = options["untimed_calls"]
        tolerance = max(options["tolerance"], runtime.least_tolerance)
        self.errors = [
            check_result(self.run(self.calls[index]) if index else result, expected, tolerance)
            for index, expected in enumerate(load_calls(folder / "reference" / "results.npz"))
        ]

    def reset(self) -> None:
        self.forget()
        for call in self.calls[: self.untimed_calls]:
            self.run(call)

    def error(self) -> float:
        return max(self.errors)

    def first_result(self) -> float:
        return self.startup

    def sample(self, seconds: float) -> list[float]:
        """Seconds for each call, from passes over the inputs that last about `seconds` in all."""
        end = time.perf_counter() + seconds
        calls, run = self.calls[self.untimed_calls :], self.run
        self.forget()
        run(calls[0])  # Wakes the runtime's threads, and refills the caches after another's turn.
        samples: list[float] = []
        while not samples or time.perf_counter() < end:
            self.reset()
            start = time.perf_counter()
            for call in calls:
                run(call)
            elapsed = time.perf_counter() - start
            if elapsed < SHORTEST_SAMPLE:
                calls = calls * 2
            else:
                samples.append(elapsed / len(calls))
        return samples

    def rate(self, seconds: float) -> float:
        """Calls a second, from this thread."""
        samples = self.sample(seconds)
        return len(samples) / sum(samples)

    def throughput(self, callers: int, seconds: float) -> float:
        """Calls a second, from that many threads at once."""
        with ThreadPoolExecutor(callers) as pool:
            return sum(len(samples) / sum(samples) for samples in pool.map(self.sample, [seconds] * callers))

    def memory(self, field: str) -> float:
        return megabytes(field)


def megabytes(field: str) -> float:
    """VmRSS is what is resident now, and VmHWM its peak."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6


def serve(make_session: Callable[[], object]) -> None:
    # Whatever a library prints goes to standard error.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    session = make_session()
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(session, method)(*arguments)), file=answers)


if __name__ == "__main__":
    serve(lambda: Session(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])))
