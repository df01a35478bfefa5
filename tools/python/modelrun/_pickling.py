"""A module is pickled as the path of its file while it is just what that holds, and otherwise as a whole package."""

from pathlib import Path

from modelrun._native import Error, Module, file_fingerprint, load


def reload(
    source: Path | bytes, fingerprint: int | None, threads: int, optimize: bool, precision: str, device: str, scope: str
) -> Module:
    module = load(source, threads or None, optimize, precision=precision)
    if file_fingerprint(module) != fingerprint:
        raise Error(f"cannot unpickle the module: '{source!s}' no longer holds the model that was pickled")
    if device != module.device:
        module.to(device)
    return module.get_submodule(scope) if scope else module
