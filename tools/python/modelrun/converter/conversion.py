"""From a PyTorch program to a checked file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from modelrun._native import Error, load
from modelrun.converter import archives, checking, exported, reference, reporting, script, tracing
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.exported import Source

Metadata = Mapping[str, str] | None


def export(
    module: Any,
    args: Any,
    path: Path,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    check: bool,
    metadata: Metadata,
) -> None:
    if isinstance(module, torch.jit.ScriptModule):
        convert(module, path, check, None if kwargs else args, metadata)
        return
    with _replacing(path) as draft:
        _convert_exported(
            {"forward": Source(tracing.trace(module, args, kwargs, dynamic_shapes), module)}, draft, check, metadata
        )


def convert(source: Any, path: Path, check: bool, example_inputs: Any, metadata: Metadata) -> None:
    with _replacing(path) as draft:
        if isinstance(source, str | os.PathLike):
            if path.exists() and os.path.exists(source) and path.samefile(source):
                raise Error(f"'{path}' is the source itself: choose another name for the package")
            reporting.logger.info("reading")
            source = archives.read(Path(source))
        reporting.logger.info("converting")
        if isinstance(source, torch.jit.ScriptModule):
            package = script.build_package(source)
            if _write(package, draft, metadata) and check:
                loaded = load(draft)
                if example_inputs is not None:
                    checking.verify_scripted(loaded, source, tracing.as_arguments(example_inputs))
        elif example_inputs is not None:
            raise TypeError("example_inputs is for TorchScript: an exported program carries its own")
        else:
            _convert_exported(_sources_of(source), draft, check, metadata)


def _sources_of(source: Any) -> dict[str, Source]:
    programs = source if isinstance(source, Mapping) else {"forward": source}
    if not programs:
        raise Error("There is no method to convert")
    for name, program in programs.items():
        if not isinstance(program, ExportedProgram):
            hint = ": use modelrun.export() for a module" if isinstance(program, torch.nn.Module) else ""
            raise TypeError(
                f"Expected an ExportedProgram, a ScriptModule or a path, not {type(program).__name__}{hint}"
            )
        if not isinstance(name, str) or not name.isidentifier():
            raise Error(f"{name!r} cannot be the name of a method")
    return {name: Source(program) for name, program in programs.items()}


def _convert_exported(sources: Mapping[str, Source], draft: Path, check: bool, metadata: Metadata) -> None:
    package, methods = exported.build_package(sources)
    if not _write(package, draft, metadata) or not check:
        return
    reporting.logger.info("checking")
    loaded = load(draft)
    for name, source in sources.items():
        leaves = reference.example_leaves(source.program)
        if leaves is None:
            reporting.warn(f"Could not check '{name}' against PyTorch: it has no example inputs")
            continue
        method_check = checking.MethodCheck(loaded, name, source, methods[name])
        method_check.verify(leaves)
        if source.module is not None:
            source.minimums = method_check.least_safe_sizes(leaves)
    if any(source.minimums for source in sources.values()):
        _write(exported.build_package(sources)[0], draft, metadata)


def _write(package: PackageBuilder, draft: Path, metadata: Metadata) -> bool:
    """Returns whether the package can run in this process."""
    package.metadata |= metadata or {}
    reporting.logger.info("writing")
    package.write(draft)
    if absent := package.absent_custom_operators():
        reporting.warn(
            f"Could not check the result against PyTorch: no kernel is registered for {', '.join(absent)}. "
            "Load one with modelrun.load_ops() or --load-ops to run the package"
        )
    return not absent


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if nothing goes wrong."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise Error(f"Cannot write '{path}': it is not a regular file")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".modelrun-", dir=target.parent)
    except OSError as error:
        raise Error(f"Cannot write '{path}': {error.strerror}") from None
    with folder:
        draft = Path(folder.name, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
