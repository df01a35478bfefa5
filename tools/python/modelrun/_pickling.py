"""A module is pickled as the path of its package and the way that it was loaded."""

from pathlib import Path

from modelrun._native import Module, load


def reload(
    path: Path, threads: int, optimize: bool, precision: str, dtype: str | None, device: str, scope: str
) -> Module:
    module = load(path, threads or None, optimize, precision=precision)
    if dtype is not None:
        module.to(dtype)
    if device != module.device:
        module.to(device)
    return module.get_submodule(scope) if scope else module
