"""Saves each workload's files once: its inputs, eager PyTorch's results, and a model for each runtime."""

import functools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tools.bench.arrays import save_calls
from tools.bench.runtimes import RUNTIMES, Example
from tools.bench.workload import Workload


def _fill_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """A folder appears only when it is complete, so an interrupted export is made again."""
    if folder.exists():
        return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        fill(Path(scratch))
        shutil.move(scratch, folder)


def prepare(workload: Workload, runtimes: Iterable[str], cache: Path) -> Path:
    """Returns the workload's folder."""

    def seeded(function: Callable[[], Any]) -> Any:
        import torch

        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        return function()

    @functools.cache
    def example() -> Example:
        return Example(seeded(workload.build).eval(), seeded(workload.inputs)[0], workload)

    def save_reference(folder: Path) -> None:
        # A module of its own, since running one may change its state.
        module, calls = seeded(workload.build).eval(), seeded(workload.inputs)
        save_calls(folder / "inputs.npz", calls)
        save_calls(folder / "results.npz", [module(*call) for call in calls])
        dtype = "float16" if workload.weights == "float16" else None
        options = {"dtype": dtype, "tolerance": workload.tolerance, "untimed_calls": workload.untimed_calls}
        (folder / "options.json").write_text(json.dumps(options))

    def save_model(name: str, folder: Path) -> None:
        RUNTIMES[name].save(example, folder / RUNTIMES[name].file)

    def save_with_source(name: str) -> None:
        if source := RUNTIMES[name].starts_from:
            save_with_source(source)
        if RUNTIMES[name].has_own_file:
            _fill_once(root / name, functools.partial(save_model, name))

    root = cache / workload.name
    _fill_once(root / "reference", save_reference)
    for name in runtimes:
        save_with_source(name)
    return root
