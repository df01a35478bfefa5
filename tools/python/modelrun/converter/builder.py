"""Assembles a package from classes, objects and functions."""

import dataclasses
import functools
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from modelrun import _native
from modelrun.converter.missing import MissingOperator
from modelrun.converter.tensors import SharedStorages

ClassKind = Literal["module", "script", "enum"]
Role = Literal["plain", "parameter", "buffer"]


class SizeSymbol(NamedTuple):
    name: str
    minimum: int
    maximum: int


class SizeRule(NamedTuple):
    """`scale * symbol + offset`, where `symbol` indexes the function's symbols. With none, the size is `offset`."""

    symbol: int | None
    scale: int
    offset: int


@dataclasses.dataclass(frozen=True)
class InputRule:
    """What every call checks about one argument, or one item inside it. See <modelrun/package.h>."""

    kind: Literal["tensor", "integer", "constant", "length"]
    argument: int
    path: Sequence[Any] = ()
    dtype: str = "float32"
    sizes: Sequence[SizeRule] = ()
    constant: Any = None


@functools.lru_cache(maxsize=4096)
def source_path(file: str) -> str:
    """The shortest path by which Python could import `file`, so that a package does not reveal its author's folders."""
    path = Path(file)
    if not path.is_absolute():
        return file
    # An entry above the home folder would leave the author's name in the path.
    roots = [root for root in (Path(entry).absolute() for entry in sys.path) if root not in Path.home().parents]
    below = [path.relative_to(root) for root in roots if path.is_relative_to(root)]
    return min(below, key=lambda relative: len(relative.parts), default=Path(path.name)).as_posix()


class PackageBuilder:
    """Types are written as in graphs. Values are Python's, and their tensors are viewed, not copied, until write()."""

    source_path = staticmethod(source_path)

    def __init__(self) -> None:
        self._package = _native.Package()
        self._storages = SharedStorages()
        self._custom_operators: set[str] = set()
        self.metadata: dict[str, str | bytes] = {}

    def add_class(
        self,
        name: str,
        kind: ClassKind = "module",
        attributes: Iterable[tuple[str, str, Role]] = (),
        methods: Sequence[str] = (),
    ) -> None:
        """An attribute is its name, type and role. A method's function is called "<class name>.<method>"."""
        self._package.add_class(name, kind, attributes, list(methods))

    def make_object(self, class_name: str) -> _native.Object:
        return self._package.make_object(class_name)

    def set_attribute(self, owner: _native.Object, name: str, value: Any) -> None:
        self._package.set_attribute(owner, name, self._storages.view_all(value))

    def named_tuple(self, type_text: str, items: Sequence[Any]) -> _native.Object:
        return self._package.hold(self._storages.view_all(tuple(items)), type_text)

    def set_root(self, root: _native.Object) -> None:
        self._package.set_root(root)

    def add_constant(self, value: Any) -> int:
        """Returns the N of `prim::Constant[pool=N]`."""
        return self._package.add_constant(self._storages.view_all(value))

    def add_function(
        self, name: str, schema: str, graph: str, symbols: Sequence[SizeSymbol] = (), rules: Sequence[InputRule] = ()
    ) -> None:
        self._package.add_function(name, schema, graph, symbols, rules)

    def add_operator_schema(self, schema: str) -> None:
        """Declares a custom operator, which need not be registered until the package is loaded."""
        name = schema.partition("(")[0]
        if name not in self._custom_operators:
            self._custom_operators.add(name)
            self._package.add_operator_schema(schema)

    def absent_custom_operators(self) -> list[str]:
        return sorted(name for name in self._custom_operators if not _native.has_operator(name))

    def write(self, path: str | os.PathLike[str]) -> None:
        """Raises, naming them all, if the package needs operators that the runtime lacks and no plug-in is to add."""
        self._package.metadata = self.metadata
        self._package.verify()
        excused = {name.partition(".")[0] for name in self.absent_custom_operators()}
        missing = [MissingOperator(*entry) for entry in self._package.missing_operators()]
        if lines := [f"  {entry}" for entry in missing if entry.name.partition(".")[0] not in excused]:
            raise _native.Error("\n".join([f"The model uses {len(lines)} unsupported operator(s):", *lines]))
        self._package.write(path)
