"""Reads the files that torch.export.save() writes. They hold pickles and code, so they must be trusted."""

import contextlib
import importlib
import json
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

from torch.export import ExportedProgram
from torch.export.pt2_archive import _package
from torch.utils import _pytree

from modelrun._native import Error


def read(path: Path) -> dict[str, ExportedProgram]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = [name for name in archive.namelist() if name.partition("/")[2].startswith("models/")]
            programs = [archive.read(name) for name in names if name.endswith(".json")]
    except OSError as error:
        raise Error(f"Cannot read '{path}': {error.strerror}") from None
    except zipfile.BadZipFile:
        raise Error(f"'{path}' is not a torch.export archive, or is truncated") from None
    if not programs:
        raise Error(
            f"'{path}' holds no program: it is truncated, or came from neither torch.export.save() nor "
            "torch.jit.save(). Load what torch.save() wrote in Python, and call modelrun.export()"
        )
    try:
        # PyTorch reads no program whose operators are not registered, and importing torchvision registers its own.
        if any(b"ops.torchvision." in text for text in programs):
            importlib.import_module("torchvision")
        with warnings.catch_warnings(action="ignore"):
            return _read_exported(path, programs)
    except Exception as error:
        raise Error(f"PyTorch cannot read '{path}': {error}") from error


def extra_files(path: Path) -> dict[str, bytes]:
    """What was saved beside the program, byte for byte."""
    with zipfile.ZipFile(path) as archive:
        folders = (name.split("/", 2) for name in archive.namelist() if not name.endswith("/"))
        return {parts[2]: archive.read("/".join(parts)) for parts in folders if len(parts) == 3 and parts[1] == "extra"}


def _read_exported(path: Path, programs: list[bytes]) -> dict[str, ExportedProgram]:
    with contextlib.ExitStack() as stand_ins:
        for name in {name for text in programs for name in _container_names(json.loads(text))}:
            if name not in _pytree.SERIALIZED_TYPE_TO_PYTHON_TYPE:
                stand_ins.enter_context(_stand_in_for(name))
        # PyTorch would read the extra files as text, which they need not be.
        with path.open("rb") as file, mock.patch.object(_package, "_load_extra_files", return_value={}):
            found = _package.load_pt2(file).exported_programs
    # torch.export.save() gives its one program this name.
    return {"forward" if name == "model" else name: program for name, program in found.items()}


def _container_names(program: dict[str, Any]) -> Iterator[str]:
    signatures = [
        entry["signature"] for entry in program["graph_module"]["module_call_graph"] if entry.get("signature")
    ]
    pending = [json.loads(signature[side])[1] for signature in signatures for side in ("in_spec", "out_spec")]
    while pending:
        spec = pending.pop()
        pending += spec["children_spec"]
        if spec["type"] is not None:
            yield spec["type"]


@contextlib.contextmanager
def _stand_in_for(name: str) -> Iterator[None]:
    """Only the keys of a container such as a Hugging Face output matter here, so its library need not be imported."""

    def unused(*_: Any) -> Any:
        raise Error(f"The program needs the class {name}: import its module first (--import)")

    stand_in = type(name.rpartition(".")[2], (), {})
    _pytree._private_register_pytree_node(stand_in, unused, unused, serialized_type_name=name)
    try:
        yield
    finally:
        _pytree._deregister_pytree_node(stand_in)
