"""The tree of modules, grouped by class."""

import dataclasses
from typing import Any

import torch

from modelrun.converter.builder import Role
from modelrun.converter.script.graphs import walk
from modelrun.converter.script.syntax import JitType, TypeNames

_compiler: Any = torch._C


@dataclasses.dataclass
class ModuleClass:
    jit_type: JitType
    #: PyTorch's compiled modules, by their path from the root.
    instances: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def example(self) -> Any:
        """Any one instance. They all have the same methods."""
        return next(iter(self.instances.values()))

    def attributes(self) -> dict[str, tuple[JitType, Role]]:
        """Parameters, buffers and children keep the order in which PyTorch lists them."""
        declared = _compiler.ConcreteModuleType.from_jit_type(self.jit_type).get_attributes()
        result: dict[str, tuple[JitType, Role]] = {}
        for instance in self.instances.values():
            result |= {name: (declared[name][0], "parameter") for name, _ in _compiler.ParameterDict(instance).items()}
            result |= {name: (declared[name][0], "buffer") for name, _ in _compiler.BufferDict(instance).items()}
            for name, child in _compiler.ModuleDict(instance).items():
                # Behind an interface, instances may hold children of different classes.
                agrees = name not in result or result[name][0] == child._type()
                result[name] = (child._type() if agrees else _compiler.AnyType.get(), "plain")
        return result | {name: (declared[name][0], "plain") for name in sorted(declared) if name not in result}


def method_names(instance: Any) -> list[str]:
    """Without those that only saving and loading call."""
    return [name for name in instance._method_names() if name not in ("__getstate__", "__setstate__")]


def is_training(instance: Any) -> bool:
    """A frozen module has no mode, and was frozen in eval mode."""
    return bool(instance.hasattr("training") and instance.getattr("training"))


class ModuleTree:
    def __init__(self, root: Any, types: TypeNames) -> None:
        self.root = root
        self.classes: dict[str, ModuleClass] = {}
        self._types = types
        self._add(root, "")
        self._changes_mode = any(
            node.kind() == "prim::SetAttr" and node.s("name") == "training"
            for each in self.classes.values()
            for method in method_names(each.example)
            for node in walk(each.example._get_method(method).graph)
        )

    def _add(self, instance: Any, path: str) -> None:
        name = self._types.class_name(instance._type())
        self.classes.setdefault(name, ModuleClass(instance._type())).instances[path] = instance
        for child_name, child in _compiler.ModuleDict(instance).items():
            self._add(child, f"{path}.{child_name}" if path else child_name)

    def is_module(self, jit_type: JitType) -> bool:
        return jit_type.kind() == "ClassType" and self._types.class_name(jit_type) in self.classes

    def training(self, jit_type: JitType) -> bool | None:
        """The mode that all instances of a class are in, and stay in. None if there is no such mode."""
        if self._changes_mode or not self.is_module(jit_type):
            return None
        modes = set(map(is_training, self.classes[self._types.class_name(jit_type)].instances.values()))
        return modes.pop() if len(modes) == 1 else None
