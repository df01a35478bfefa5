"""From a PyTorch program to a checked file."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from modelrun._native import Error, Module, load
from modelrun.converter import archives, reporting
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.check import checking, reference
from modelrun.converter.drafts import replacing
from modelrun.converter.export import exported, tracing
from modelrun.converter.export.differentiation import differentiates
from modelrun.converter.export.exported import ConvertedMethod
from modelrun.converter.export.source import Source
from modelrun.converter.export.written import WrittenMethod
from modelrun.converter.missing import warn_of_missing_gradients
from modelrun.converter.options import Options
from modelrun.converter.quantize import packages, prequantized
from modelrun.converter.quantize.calibration import Call


def export(
    module: Any, args: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any, path: Path, options: Options
) -> None:
    with replacing(path) as draft, prequantized.torchao_as_floats(module) as quantized_weights:
        source = tracing.trace(module, args, kwargs, dynamic_shapes)
        source.quantized_weights = quantized_weights
        convert_exported({"forward": source}, draft, options)


def convert(source: Any, path: Path, options: Options) -> None:
    with replacing(path) as draft:
        if isinstance(source, str | os.PathLike):
            reporting.logger.info("reading")
            extra_files = archives.extra_files(Path(source))
            options = dataclasses.replace(options, metadata={**extra_files, **(options.metadata or {})})
            source = archives.read(Path(source))
        reporting.logger.info("converting")
        convert_exported(_sources_of(source), draft, options)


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
    return {name: Source(program).without_vmap() for name, program in programs.items()}


def convert_exported(
    sources: Mapping[str, Source],
    draft: Path,
    options: Options,
    written: Mapping[str, WrittenMethod] | None = None,
    verify: Callable[[Module], None] | None = None,
) -> None:
    """`written` adds methods to the exported ones. `verify` takes the place of the check of each against PyTorch."""
    sources = {name: prequantized.pt2e_as_floats(source) for name, source in sources.items()}
    quantized_weights = {name: both for each in sources.values() for name, both in each.quantized_weights.items()}
    if quantized_weights and options.quantize:
        raise Error(f"The model is quantized already, and stays as it is without quantize. {prequantized.ADVICE}")
    package, methods = exported.build_package(sources, written=written)
    can_run = _write(package, draft, options)
    if can_run and any(differentiates(source.program) for source in sources.values()):
        warn_of_missing_gradients(draft)
    wants_runs = can_run and (options.check or options.quantize)
    runs = _method_checks(load(draft), sources, methods) if wants_runs else {}
    if can_run and options.check and verify is not None:
        reporting.logger.info("checking")
        verify(load(draft))
    elif can_run and options.check:
        reporting.logger.info("checking")
        for name in sources.keys() - runs.keys():
            reporting.warn(f"Could not check '{name}' against PyTorch: it has no example inputs")
        for name, run in runs.items():
            run.verify()
            sources[name].unsafe_sizes = run.unsafe_sizes()

    if any(source.unsafe_sizes for source in sources.values()):
        _write(exported.build_package(sources, written=written)[0], draft, options)
    if quantized_weights:
        packages.restore(draft, quantized_weights)
    if options.quantize:
        packages.quantize(draft, options, [Call(name, (), run.example_keywords()) for name, run in runs.items()])


def _method_checks(
    loaded: Module, sources: Mapping[str, Source], methods: Mapping[str, ConvertedMethod]
) -> dict[str, checking.MethodCheck]:
    """For the methods that have example inputs."""
    return {
        name: checking.MethodCheck(loaded, name, source, methods[name], examples)
        for name, source in sources.items()
        if (examples := reference.example_leaves(source.program)) is not None
    }


def _write(package: PackageBuilder, draft: Path, options: Options) -> bool:
    """Returns whether the package can run in this process."""
    package.metadata |= options.metadata or {}
    reporting.logger.info("writing")
    package.write(draft)
    if absent := package.absent_custom_operators():
        reporting.warn(
            f"Could not check the result against PyTorch: no kernel is registered for {', '.join(absent)}. "
            "Load one with modelrun.load_ops() or --load-ops to run the package"
        )
    return not absent
