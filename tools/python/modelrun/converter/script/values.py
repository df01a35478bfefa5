"""Copies modules, objects, enum members and containers from PyTorch into a package."""

import ast
import contextlib
import dataclasses
import functools
import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from modelrun import _native
from modelrun.converter.builder import ClassKind, PackageBuilder
from modelrun.converter.script.modules import ModuleTree
from modelrun.converter.script.syntax import JitType, TypeNames, field_names, is_native_class

_python_class: Any = torch.jit._state._get_python_class


@dataclasses.dataclass(frozen=True)
class _EnumMember:
    class_name: str
    name: str


class _StandInClass(type):
    """PyTorch makes an object by calling `__new__` on its class, and finds an enum member as an attribute."""

    def __getattribute__(cls, name: str) -> Any:
        class_name = super().__getattribute__("__name__")
        return super().__getattribute__(name) if name.startswith("__") else _EnumMember(class_name, name)


def _is_compiled_here(jit_type: JitType) -> bool:
    namesake = torch.jit._state._python_cu.get_class(jit_type.qualified_name())
    return namesake is not None and namesake == jit_type


@contextlib.contextmanager
def stand_in_classes() -> Iterator[None]:
    """Lets PyTorch hand over objects and enum members whose Python classes this process has never seen."""
    with mock.patch.object(torch.jit._state, "_get_python_class", lambda name: _StandInClass(name, (), {})):
        yield


class ValueConverter:
    """Declares each class before the first object of it is made. Use inside stand_in_classes()."""

    def __init__(
        self,
        builder: PackageBuilder,
        types: TypeNames,
        tree: ModuleTree,
        methods: Mapping[str, Sequence[str]],
        used_fields: Mapping[str, Sequence[str]],
    ) -> None:
        """By class name: its `methods`, and the attributes that programs use, which PyTorch does not list."""
        self._builder = builder
        self._types = types
        self._tree = tree
        self._methods = defaultdict(list, methods)
        self._used_fields = defaultdict(list, used_fields)
        self._declared: set[str] = set()
        self._modules: dict[int, _native.Object] = {}
        self._members: dict[_EnumMember, _native.Object] = {}
        self._attributes = {name: each.attributes() for name, each in tree.classes.items()}
        for name, attributes in self._attributes.items():
            layout = [(key, types.text(jit_type), role) for key, (jit_type, role) in attributes.items()]
            builder.add_class(name, "module", layout, self._methods[name])
            self._declared.add(name)

    def read(self, getter: Callable[[], Any], jit_type: JitType) -> Any:
        """Calls `getter`, which takes a value from PyTorch, and gives the runtime's form of that value."""
        # PyTorch looks for an object's class among those compiled in this process, and a loaded one is not there.
        unit = self._saved_classes if self._holds_loaded_objects(jit_type) else torch.jit._state._python_cu
        with mock.patch.object(torch.jit._state, "_python_cu", unit):
            value = getter()
        return self.convert(value, jit_type)

    def _holds_loaded_objects(self, jit_type: JitType) -> bool:
        if jit_type.kind() == "ClassType":
            is_script_class = not self._tree.is_module(jit_type) and not is_native_class(jit_type)
            return is_script_class and not _is_compiled_here(jit_type)
        return any(map(self._holds_loaded_objects, jit_type.containedTypes()))

    def convert(self, value: Any, jit_type: JitType | None = None) -> Any:
        """The type is what tells a named tuple from a plain one."""
        if isinstance(value, torch._C.ScriptModule | torch.jit.ScriptModule):
            return self._module(getattr(value, "_c", value))
        if isinstance(value, _EnumMember):
            return self._member(value)
        if isinstance(type(value), _StandInClass):
            return self._object(value)
        if isinstance(value, torch.ScriptObject):
            raise _native.Error("it holds an object of a C++ class, as quantized and prepacked layers do")
        if jit_type is not None and jit_type.kind() == "OptionalType":
            jit_type = jit_type.getElementType()
        is_declared = jit_type is not None and jit_type.kind() in ("ListType", "DictType", "TupleType")
        parts = jit_type.containedTypes() if jit_type is not None and is_declared else None
        if isinstance(value, list):
            return [self.convert(item, parts and parts[0]) for item in value]
        if isinstance(value, dict):
            return {self.convert(key): self.convert(item, parts and parts[1]) for key, item in value.items()}
        if isinstance(value, tuple):
            items = [self.convert(item, parts and parts[index]) for index, item in enumerate(value)]
            is_named = parts and field_names(jit_type)
            return self._builder.named_tuple(self._types.text(jit_type), items) if is_named else tuple(items)
        return value

    def members_by_name(self, enum_type: JitType) -> dict[str, _native.Object]:
        class_name = enum_type.annotation_str
        return {name: self._member(_EnumMember(class_name, name)) for name in self._enum_values(class_name)}

    def declare_remaining_classes(self) -> None:
        """Those that programs mention, but of which the package holds no object."""
        for jit_type in self._types.classes():
            name = self._types.class_name(jit_type)
            if jit_type.kind() == "EnumType":
                self._declare(name, "enum", ["name", "value"])
            else:
                self._declare(name, "script", self._used_fields[name])

    def _declare(self, name: str, kind: ClassKind, fields: Sequence[str]) -> None:
        if name not in self._declared:
            self._declared.add(name)
            self._builder.add_class(name, kind, [(field, "Any", "plain") for field in fields], self._methods[name])

    def _module(self, instance: Any) -> _native.Object:
        # The hash is the module's address, so a module that is registered twice stays one.
        if hash(instance) in self._modules:
            return self._modules[hash(instance)]
        name = self._types.class_name(instance._type())
        if name not in self._attributes:
            raise _native.Error(f"it holds a {name} that is not a submodule")
        module = self._modules[hash(instance)] = self._builder.make_object(name)
        for key, (jit_type, _) in self._attributes[name].items():
            try:
                self._builder.set_attribute(module, key, self.read(functools.partial(instance.getattr, key), jit_type))
            except _native.Error as error:
                if str(error).startswith("Cannot convert the attribute"):
                    raise
                path = next(
                    path for path, each in self._tree.classes[name].instances.items() if hash(each) == hash(instance)
                )
                raise _native.Error(f"Cannot convert the attribute '{f'{path}.{key}'.lstrip('.')}': {error}") from None
        return module

    def _object(self, value: Any) -> _native.Object:
        name = type(value).__name__
        self._declare(name, "script", list(vars(value)))
        return self._filled(name, {key: self.convert(item) for key, item in vars(value).items()})

    def _member(self, member: _EnumMember) -> _native.Object:
        if member not in self._members:
            self._declare(member.class_name, "enum", ["name", "value"])
            value = self._enum_values(member.class_name)[member.name]
            self._members[member] = self._filled(member.class_name, {"name": member.name, "value": value})
        return self._members[member]

    def _filled(self, class_name: str, attributes: Mapping[str, Any]) -> _native.Object:
        result = self._builder.make_object(class_name)
        for key, value in attributes.items():
            self._builder.set_attribute(result, key, value)
        return result

    def _enum_values(self, class_name: str) -> dict[str, Any]:
        if _is_compiled_here(self._tree.root._type()) and (python_class := _python_class(class_name)):
            return {name: member.value for name, member in python_class.__members__.items()}
        module, _, name = class_name.rpartition(".")
        lines = (
            self._saved_sources[module.replace(".", "/") + ".py"].partition(f"class {name}(Enum):\n")[2].splitlines()
        )
        members = (line.partition(" = ") for line in itertools.takewhile(lambda line: line.startswith("  "), lines))
        return {name.strip(): ast.literal_eval(value) for name, _, value in members}

    @functools.cached_property
    def _saved_classes(self) -> Any:
        unit = torch._C.CompilationUnit()
        torch._C.import_ir_module_from_buffer(unit, self._tree.root.save_to_buffer(), torch.device("cpu"), {}, False)
        return unit

    @functools.cached_property
    def _saved_sources(self) -> dict[str, str]:
        """The code that PyTorch writes into a file, which is the only place where it shows a loaded enum's values."""
        with zipfile.ZipFile(io.BytesIO(self._tree.root.save_to_buffer())) as archive:
            sources = [name for name in archive.namelist() if name.endswith(".py")]
            return {name.partition("/code/")[2]: archive.read(name).decode() for name in sources}
