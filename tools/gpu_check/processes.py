"""Runs the parts of the check, each in a process of its own, so that a crash or a hang ends only that part."""

import contextlib
import dataclasses
import importlib.util
import os
import signal
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).parents[2]
# How long an interrupted pytest has to write its report.
GRACE_SECONDS = 5


def _environment() -> dict[str, str]:
    """Any CUDA libraries that PyTorch's wheels brought come first, so that both sides use the same ones."""
    wheels = importlib.util.find_spec("nvidia")
    folders: list[Path] = []
    for location in (wheels and wheels.submodule_search_locations) or []:
        folders += sorted(Path(location).glob("*/lib"))
    libraries = [*map(str, folders), *filter(None, [os.environ.get("LD_LIBRARY_PATH")])]
    return os.environ | {
        "LD_LIBRARY_PATH": os.pathsep.join(libraries),
        "PATH": os.pathsep.join([str(ROOT / "bin"), os.environ.get("PATH", os.defpath), "/usr/local/cuda/bin"]),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONFAULTHANDLER": "1",
        "PYTHONUNBUFFERED": "1",
        "HF_HUB_OFFLINE": "1",
        # Several parts run at once.
        "OMP_NUM_THREADS": "2",
    }


ENVIRONMENT = _environment()


@dataclasses.dataclass
class Outcome:
    log: str
    # Empty if the process exited with 0.
    failure: str


def run(command: Sequence[str | Path], log: Path, deadline: float, **variables: str) -> Outcome:
    """`deadline` is a time.monotonic()."""
    if time.monotonic() >= deadline:
        return Outcome("", "there was no time left to start it")
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, cwd=ROOT, env={**ENVIRONMENT, **variables}, stdout=output, stderr=output, start_new_session=True
        )
    try:
        status = process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        status = None
        for stop in (signal.SIGINT, signal.SIGKILL):
            with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, stop)
                process.wait(GRACE_SECONDS)
    text = log.read_text(errors="replace")
    if status is None:
        return Outcome(text, f"ran out of time; see {log.name}")
    last_line = text.strip().rpartition("\n")[2]
    return Outcome(text, "" if status == 0 else f"exit status {status}, see {log.name}: {last_line}")
