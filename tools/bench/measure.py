"""Takes the runtimes in turn on one row."""

import json
import math
import os
import signal
import subprocess
import sys
import timeit
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mean, median
from typing import Any, Self

import numpy as np

from tools.bench.runtimes import RUNTIMES
from tools.bench.workload import Row

AVX2_CAP = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


class RuntimeFailed(Exception):
    pass


@dataclass(frozen=True)
class Settings:
    threads: int
    rounds: int
    seconds: float
    """For one runtime's turn."""


@dataclass(frozen=True)
class Result:
    values: dict[str, float]
    """By runtime. Less is better."""
    unit: str
    ratio: float | None
    """Above 1, modelrun is ahead."""
    note: str = ""


class Worker:
    """A worker process. Between its turns it is suspended, so that its spinning threads take nothing from the next."""

    def __init__(
        self, runtime: str, program: str, arguments: list[object], variables: dict[str, str] | None = None
    ) -> None:
        self.runtime = runtime
        self.process = subprocess.Popen(
            [sys.executable, "-m", program, runtime, *map(str, arguments)],
            env=os.environ | (variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.process.kill()
        self.process.communicate()

    def ask(self, method: str, *arguments: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.send_signal(signal.SIGCONT)
        with suppress(BrokenPipeError):  # A worker that has died gives no answer.
            os.write(self.process.stdin.fileno(), f"{json.dumps([method, *arguments])}\n".encode())
        answer = self.process.stdout.readline()
        if not answer:
            raise RuntimeFailed(f"{self.runtime} failed, with the error above")
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(answer)


def _model_worker(runtime: str, row: Row, folder: Path, threads: int) -> Worker:
    return Worker(runtime, "tools.bench.worker", [folder, threads], AVX2_CAP if row.avx2 else None)


def _against_rivals(row: Row, values: dict[str, float], unit: str, note: str = "") -> Result:
    rivals = [values[name] for name in row.rivals if name in values]
    ratio = min(rivals) / values[row.ours] if rivals and row.ours in values else None
    return Result(values, unit, ratio, note)


def _latency(
    row: Row, runtimes: list[str], folder: Path, settings: Settings, each_round: Callable[[], None] = lambda: None
) -> Result:
    with ExitStack() as stack:
        workers = {}
        for name in runtimes:
            # One at a time, since a runtime that finds the cores busy may use fewer for a while.
            workers[name] = stack.enter_context(_model_worker(name, row, folder, settings.threads))
            workers[name].ask("sample", settings.seconds)
        ours = workers.get(row.ours)
        memory_before = ours.ask("memory", "VmRSS") if ours else 0
        samples: dict[str, list[float]] = {name: [] for name in runtimes}
        for _ in range(settings.rounds):
            each_round()
            for name, worker in workers.items():
                samples[name] += worker.ask("sample", settings.seconds)
        growth = ours.ask("memory", "VmRSS") - memory_before if ours else 0
        rounding = [name for name in runtimes if math.isinf(RUNTIMES[name].least_tolerance)]
        notes = [f"{RUNTIMES[name].title} is off by {workers[name].ask('error'):.2g}" for name in rounding]
    note = "; ".join(notes + [f"memory grew by {growth:.0f} MB"] * (growth >= 1))
    return _against_rivals(row, {name: 1e3 * median(times) for name, times in samples.items()}, "ms", note)


def _first_result(row: Row, runtimes: list[str], folder: Path, settings: Settings) -> Result:
    """From the call that loads the file, which the system has cached, in a fresh process that has done its imports."""
    samples: dict[str, list[float]] = {name: [] for name in runtimes}
    for _ in range(min(settings.rounds, 5)):
        for name in runtimes:
            with _model_worker(name, row, folder, settings.threads) as worker:
                samples[name].append(worker.ask("first_result"))
    return _against_rivals(row, {name: 1e3 * median(times) for name, times in samples.items()}, "ms")


def _peak_memory(row: Row, runtimes: list[str], folder: Path, settings: Settings) -> Result:
    """Of the whole process, mapped files included, through the load and into the steady state."""
    peaks = {}
    for name in runtimes:
        with _model_worker(name, row, folder, settings.threads) as worker:
            worker.ask("sample", settings.seconds)
            peaks[name] = worker.ask("memory", "VmHWM")
    return _against_rivals(row, peaks, "MB")


def _two_callers(row: Row, runtimes: list[str], folder: Path, settings: Settings) -> Result:
    """Two threads that call one module, against one. Each call uses one thread."""
    with _model_worker("modelrun", row, folder, 1) as worker:
        worker.ask("throughput", 1, settings.seconds)
        memory_before = worker.ask("memory", "VmRSS")
        rates = [[worker.ask("throughput", n, settings.seconds) for n in (1, 2)] for _ in range(settings.rounds)]
        growth = worker.ask("memory", "VmRSS") - memory_before
    one, two = (median(column) for column in zip(*rates, strict=True))
    return Result({"modelrun": 1e3 / two}, "ms", two / one, f"against one caller; the second took {growth:.0f} MB")


def _busy_neighbour(row: Row, runtimes: list[str], folder: Path, settings: Settings) -> Result:
    """While another process spins on one of the cores, against one thread. Means, since a median hides stalls."""
    cores = sorted(os.sched_getaffinity(0))[: settings.threads]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(_model_worker("modelrun", row, folder, count)) for count in (settings.threads, 1)
        ]
        for worker in workers:
            os.sched_setaffinity(worker.process.pid, cores)
            worker.ask("sample", settings.seconds)
        neighbour = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
        stack.callback(neighbour.kill)
        os.sched_setaffinity(neighbour.pid, cores[-1:])
        rates = [[worker.ask("rate", settings.seconds) for worker in workers] for _ in range(settings.rounds)]
    team, alone = (mean(column) for column in zip(*rates, strict=True))
    return Result({"modelrun": 1e3 / team}, "ms", team / alone, "against one thread")


def _decode(row: Row, runtimes: list[str], folder: Path, settings: Settings) -> Result:
    """The latency of a token, which reads every weight once, beside the speed at which NumPy only reads."""
    parts = np.array_split(np.ones(1 << 27, np.int32), settings.threads)
    read_rates = []
    with ThreadPoolExecutor(settings.threads) as pool:

        def read() -> None:
            seconds = timeit.repeat(lambda: list(pool.map(np.max, parts)), number=1, repeat=5)
            read_rates.append(sum(part.nbytes for part in parts) / min(seconds))

        result = _latency(row, runtimes, folder, settings, read)
    if "modelrun" not in runtimes:
        return result
    weights = (folder / "modelrun" / "model.pkg").stat().st_size / (2 if row.workload.weights == "float16" else 1)
    rate = weights / result.values["modelrun"] * 1e3
    return replace(result, note=f"{rate / 1e9:.0f} GB/s, {rate / median(read_rates):.0%} of a plain read")


MEASURES: dict[str, Callable[[Row, list[str], Path, Settings], Result]] = {
    "latency": _latency,
    "first result": _first_result,
    "peak memory": _peak_memory,
    "two callers": _two_callers,
    "busy neighbour": _busy_neighbour,
    "decode": _decode,
}
