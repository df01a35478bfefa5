"""From TorchScript to a package. The runtime's own reader does the work, so a file needs no PyTorch."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from modelrun._native import Error, Module, Package, load
from modelrun.converter import reporting
from modelrun.converter.drafts import replacing
from modelrun.converter.missing import MissingOperator, warn_of_missing_gradients
from modelrun.converter.options import Options
from modelrun.converter.quantize import packages
from modelrun.converter.quantize.calibration import calls_of

_UNSAVED_CALL = "Could not export Python function call"


def is_live_program(source: Any) -> bool:
    """Whether it is a ScriptModule or a ScriptFunction, which newer versions of PyTorch do not have."""
    return hasattr(source, "save_to_buffer")


def convert(source: Any, path: Path, options: Options, *, example_inputs: Any, eval: bool) -> None:
    """`source` is a path or a live program. The check holds the package against PyTorch on `example_inputs`, if any."""
    file = Path(source) if isinstance(source, str | os.PathLike) else _serialize(source)
    with replacing(path) as draft:
        if _write(file, draft, options.metadata or {}, eval) and options.check and example_inputs is not None:
            from modelrun.converter.check import checking

            reporting.logger.info("checking")
            checking.verify_scripted(
                load(draft), file if isinstance(file, Path) else io.BytesIO(file), example_inputs, eval
            )
        if options.quantize:
            packages.quantize(draft, options, [] if example_inputs is None else calls_of([example_inputs]))


def _serialize(program: Any) -> bytes:
    try:
        return bytes(program.save_to_buffer())
    except RuntimeError as error:
        advice = "Mark the function with @torch.jit.unused, not @torch.jit.ignore.\n" * (_UNSAVED_CALL in str(error))
        raise Error(f"PyTorch cannot save this program. {advice}{str(error).strip()}") from None


def _write(file: Path | bytes, draft: Path, metadata: Mapping[str, str | bytes], eval: bool) -> bool:
    """Returns whether the package can run in this process. If not, a plug-in has yet to supply an operator."""
    reporting.logger.info("converting")
    package = Package.read(file)
    missing = [MissingOperator(*entry) for entry in package.missing_operators()]
    needs_plugin = any(entry.is_custom for entry in missing)
    reporting.logger.info("writing")
    try:
        module = load(file)
    except Error:
        if eval or not needs_plugin:
            raise
        module = None
    if module is None:
        package.metadata = {**package.metadata, **metadata}
        package.verify()
        package.write(draft)
    else:
        # Through the class, since the model may have methods of these names.
        Module.save(Module.eval(module) if eval else module, draft, metadata)
        warn_of_missing_gradients(draft)
    if missing:
        advice = ", unless load_ops() or --load-ops supplies it" * needs_plugin
        lines = "".join(f"\n  {entry}" for entry in missing)
        reporting.warn(f"A call that reaches one of these missing operators fails{advice}:{lines}")
    return module is not None
