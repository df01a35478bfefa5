"""A module is pickled as the path of its package and the way that it was loaded."""

from pathlib import Path

from modelrun._native import Module, load


def reload(
    path: Path, threads: int, optimize: bool, allow_tf32: bool, dtype: str | None, device: str, scope: str
) -> Module:
    module = load(path, threads or None, optimize, allow_tf32=allow_tf32)
    if dtype is not None:
        module.to(dtype)
    if device != module.device:
        module.to(device)
    return module.get_submodule(scope) if scope else module
