"""The functions that make packages. Each imports torch only when it is needed."""

import contextlib
import dataclasses
import importlib.util
import os
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from modelrun._native import Error, load
from modelrun.converter import torchscript
from modelrun.converter.options import Options


@dataclasses.dataclass(frozen=True)
class Divergence:
    """Where a result first differs from PyTorch's.

    If every operator agrees, `operator` is the stage that is to blame: "torch.export" or "optimisation".
    """

    operator: str
    scope: str
    file: str
    line: int
    difference: str

    def __str__(self) -> str:
        place = (f" in '{self.scope}'" if self.scope else "") + (f" at {self.file}:{self.line}" if self.file else "")
        return f"{self.operator}{place}: {self.difference}"


def _require_torch() -> None:
    if importlib.util.find_spec("torch") is None:
        raise ModuleNotFoundError(
            "Making a package needs torch 2.10 or later, though running one does not", name="torch"
        )


def _is_torchscript_file(path: Path) -> bool:
    """False for a .pt2. Refuses the rest as load() does, which knows the usual mistakes and needs no long import."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist()}
        if names & {"archive_format", "constants.pkl"}:
            return "archive_format" not in names
    load(path)
    raise Error(f"'{path}' is a package already")


def export(
    module: Any,
    args: Any,
    path: str | os.PathLike[str],
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    *,
    check: bool = True,
    metadata: Mapping[str, str | bytes] | None = None,
    quantize: Literal["int8", "int4", "w8a8"] | None = None,
    calibration: Any = None,
    max_error: float | None = None,
) -> None:
    """Traces `module(*args, **kwargs)` with torch.export, which `dynamic_shapes` is for, and writes a package.

    Unless `check` is false, the package must first match the module on those arguments. On any failure, an
    existing file at `path` stays as it was. The module's state does too.

    `calibration` is for `quantize`: a list of batches, each a tuple or a dict of arguments, or one tensor. Layers are
    kept wider until the results on them move by no more than `max_error`, as a share of their Euclidean norm.
    """
    options = Options(check, metadata, quantize, calibration, max_error)
    if torchscript.is_live_program(module):
        torchscript.convert(module, Path(path), options, example_inputs=None if kwargs else args, eval=False)
        return
    _require_torch()
    from modelrun.converter import conversion

    conversion.export(module, args, kwargs, dynamic_shapes, Path(path), options)


def convert(
    source: Any,
    path: str | os.PathLike[str],
    *,
    check: bool = True,
    example_inputs: Any = None,
    metadata: Mapping[str, str | bytes] | None = None,
    quantize: Literal["int8", "int4", "w8a8"] | None = None,
    calibration: Any = None,
    max_error: float | None = None,
    eval: bool = False,
) -> None:
    """Writes a package from an ExportedProgram, a dict of them by method name, a ScriptModule, or a .pt2 or .pt file.

    An exported program is checked on its own example inputs, and a script's `forward` on `example_inputs`, if given.
    TorchScript needs no PyTorch otherwise. `eval` puts it in eval mode first.
    """
    options = Options(check, metadata, quantize, calibration, max_error)
    is_file = isinstance(source, str | os.PathLike)
    if is_file and os.path.exists(path) and os.path.exists(source) and os.path.samefile(source, path):
        raise Error(f"'{path}' is the source itself: choose another name for the package")
    if _is_torchscript_file(Path(source)) if is_file else torchscript.is_live_program(source):
        torchscript.convert(source, Path(path), options, example_inputs=example_inputs, eval=eval)
        return
    if example_inputs is not None:
        raise TypeError("example_inputs is for TorchScript: an exported program carries its own")
    if eval:
        raise Error("An exported program's mode is fixed: call eval() on the module, and export it again")
    _require_torch()
    from modelrun.converter import conversion

    conversion.convert(source, Path(path), options)


def convert_pretrained(
    id_or_folder: str | os.PathLike[str],
    path: str | os.PathLike[str],
    quantize: str | None = None,
    context: int | None = None,
    *,
    check: bool = True,
    metadata: Mapping[str, str | bytes] | None = None,
    calibration: Sequence[Any] | None = None,
    max_error: float | None = None,
    trust_remote_code: bool = False,
) -> None:
    """Writes a package for pipeline(), from a model's name on the Hugging Face hub or a folder laid out like one.

    `context` is the most tokens that a text may have, and is otherwise the model's own limit. `calibration` is for
    `quantize`: a list of inputs as the pipeline takes them, in which a Path may stand for a file of text.
    """
    if absent := [name for name in ("torch", "transformers") if importlib.util.find_spec(name) is None]:
        message = f"Converting a pretrained model needs {' and '.join(absent)}: pip install 'modelrun[pretrained]'"
        raise ModuleNotFoundError(message, name=absent[0])
    from modelrun.converter.pretrained import repository, tasks

    source = repository.Repository(os.fspath(id_or_folder), trust_remote_code)
    tasks.convert(source, Path(path), context, Options(check, metadata, quantize, calibration, max_error))


def compare(
    module: Any, args: Any, kwargs: Mapping[str, Any] | None = None, *, tolerance: float = 1e-4
) -> Divergence | None:
    """Runs `module` here and in PyTorch, and returns the first operator whose results differ, or None.

    `tolerance` is a share of each tensor's largest value.
    """
    _require_torch()
    from modelrun.converter.check import divergence

    return divergence.compare(module, args, kwargs, tolerance)
