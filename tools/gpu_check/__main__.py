"""Runs the operator tests, the models, compute-sanitizer and the benchmark, and ends with one table."""

import argparse
import functools
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from tools.gpu_check import processes
from tools.gpu_check.rows import Row, reported_in, table, verdict

MODELS = ["gpt2", "bert", "resnet50", "whisper", "vit", "mobilenet-v2"]
TIMED_MODELS = ["resnet50", "bert", "gpt2"]
# These tests do not follow --device.
CPU_ONLY = {"gradients", "prims", "test_schemas"}
# More would only take turns on the GPU.
OPERATOR_PROCESSES = 3
# The rest of the time is the benchmark's, which needs the GPU to itself.
SHARE_FOR_CHECKS = 0.65

MACHINE = """
import modelrun, sys, torch
modelrun.Tensor(torch.ones(1)).to(sys.argv[1])
name = "the CPU" if sys.argv[1] == "cpu" else f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}"
print(f"modelrun {modelrun.__version__} and PyTorch {torch.__version__} on {name}")
"""


class Check:
    def __init__(self, options: argparse.Namespace, packages: Path) -> None:
        self.device: str = options.device
        self.size = "small" if options.small or options.device == "cpu" else "full"
        self.logs: Path = options.logs.resolve()
        self.packages = packages
        self.end = time.monotonic() + options.seconds
        self.deadline = time.monotonic() + SHARE_FOR_CHECKS * options.seconds

    def run(self, name: str, *command: str | Path, **variables: str) -> processes.Outcome:
        print(f"started {name}", file=sys.stderr, flush=True)
        return processes.run(command, self.logs / f"{name.replace(' ', '-')}.log", self.deadline, **variables)

    def machine(self) -> list[Row]:
        outcome = self.run("machine", sys.executable, "-c", MACHINE, self.device)
        return [Row("machine", verdict(not outcome.failure), outcome.failure or outcome.log.splitlines()[-1])]

    def tests(self, name: str, files: list[Path]) -> list[Row]:
        summary = self.logs / f"{name.replace(' ', '-')}.xml"
        summary.unlink(missing_ok=True)
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", "--continue-on-collection-errors"]
        outcome = self.run(
            name, sys.executable, "-m", "pytest", *options, f"--device={self.device}", f"--junitxml={summary}", *files
        )
        if not summary.exists():
            return [Row(name, "FAILED", outcome.failure)]
        counts = ElementTree.parse(summary).getroot()[0].attrib
        failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
        passed = int(counts["tests"]) - failed - skipped
        result = "FAILED" if outcome.failure else "passed" if passed else "skipped"
        return [Row(name, result, f"{passed} passed, {failed} failed, {skipped} skipped. {outcome.failure}")]

    def worker(self, module: str, model: str) -> list[Row]:
        name, package = f"{module} {model}", self.packages / f"{model}.pkg"
        outcome = self.run(
            name, sys.executable, "-m", f"tools.gpu_check.{module}", model, self.device, self.size, package
        )
        return reported_in(outcome.log) + ([Row(name, "FAILED", outcome.failure)] if outcome.failure else [])

    def short_case(self) -> list[Row]:
        case = [sys.executable, "-m", "tools.gpu_check.short_case", self.device]
        outcome = self.run("short case", *case)
        rows = [Row("short case", verdict(not outcome.failure), outcome.failure)]
        sanitizer = shutil.which("compute-sanitizer", path=processes.ENVIRONMENT["PATH"])
        # Only the kernels that work in teams use shared memory.
        for tool, only in (("memcheck", []), ("racecheck", ["--kernel-name", "kns=run_team"])):
            name = f"compute-sanitizer {tool}"
            if self.device == "cpu" or sanitizer is None:
                rows.append(Row(name, "skipped", "needs a GPU" if self.device == "cpu" else "it is not installed"))
                continue
            options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", *only]
            outcome = self.run(name, sanitizer, *options, *case, MODELRUN_GPU_EXACT_BLOCKS="1")
            rows.append(Row(name, verdict(not outcome.failure), outcome.failure))
        return rows

    def everything(self) -> list[Row]:
        operators = [
            file
            for file in sorted(processes.ROOT.glob("tests/ops/**/test_*.py"))
            if not CPU_ONLY & {file.stem, file.parent.name}
        ]
        parts: list[Callable[[], list[Row]]] = [
            self.machine,
            *(functools.partial(self.worker, "compare", model) for model in MODELS),
            *(
                functools.partial(self.tests, f"operators {part + 1}", operators[part::OPERATOR_PROCESSES])
                for part in range(OPERATOR_PROCESSES)
            ),
            functools.partial(self.tests, "backend", sorted(processes.ROOT.glob("tests/gpu/test_*.py"))),
            self.short_case,
        ]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            rows = [row for found in pool.map(_carrying_on, parts) for row in found]
        for done, model in enumerate(TIMED_MODELS):
            self.deadline = time.monotonic() + (self.end - time.monotonic()) / (len(TIMED_MODELS) - done)
            rows += _carrying_on(functools.partial(self.worker, "benchmark", model))
        return rows


def _carrying_on(part: Callable[[], list[Row]]) -> list[Row]:
    try:
        return part()
    except Exception as error:
        return [Row("the check itself", "FAILED", repr(error))]


def main() -> int:
    parser = argparse.ArgumentParser("check-gpu", description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out the check itself")
    parser.add_argument("--small", action="store_true", help="cut the models down, as --device cpu does")
    parser.add_argument(
        "--logs", type=Path, default=Path("gpu-check-logs"), help="the folder for the table and the logs"
    )
    parser.add_argument("--seconds", type=float, default=450, help="stop whatever is still running by then")
    options = parser.parse_args()
    options.logs.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="modelrun-gpu-check-") as packages:
        rows = Check(options, Path(packages)).everything()
    (options.logs / "table.txt").write_text(table(rows) + "\n")
    logs = options.logs.resolve()
    archive = shutil.make_archive(str(logs), "gztar", logs.parent, logs.name)
    print(f"{table(rows)}\n\nThe table and the logs are in {archive}")
    return int(any(row.result == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
