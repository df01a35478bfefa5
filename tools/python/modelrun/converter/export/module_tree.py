"""Rebuilds the tree of submodules, with its parameters, buffers and constants, from exported programs."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec

from modelrun import _native
from modelrun.converter.builder import PackageBuilder, Role
from modelrun.converter.graph_text import GraphText, Variable, quote

_ROLES: dict[InputKind, Role] = {
    InputKind.PARAMETER: "parameter",
    InputKind.BUFFER: "buffer",
    InputKind.CONSTANT_TENSOR: "plain",
}
# Export's name for a tensor that it could not trace to an attribute.
_ANONYMOUS = re.compile(r"(^|\.)(lifted_tensor_|_tensor_constant)\d+$")


def stored_tensors(program: ExportedProgram) -> Iterator[tuple[InputSpec, torch.Tensor]]:
    for spec in program.graph_signature.input_specs:
        if spec.kind in _ROLES:
            yield spec, program.state_dict.get(spec.target, program.constants.get(spec.target))
        elif spec.kind != InputKind.USER_INPUT:
            raise _native.Error(f"Cannot convert a program that takes a {spec.kind.name.lower()}, '{spec.arg.name}'")


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else id(tensor)


def identity_of(tensor: torch.Tensor) -> tuple[object, ...]:
    if tensor.layout != torch.strided:
        return (id(tensor),)
    return _storage(tensor), tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset(), tensor.is_conj()


def _same_values(first: torch.Tensor, second: torch.Tensor) -> bool:
    alike = (first.dtype, first.shape) == (second.dtype, second.shape)
    return alike and bool(((first == second) | (first.isnan() & second.isnan())).all())


@dataclasses.dataclass
class _Submodule:
    python_class: str = ""
    tensors: dict[str, tuple[Role, torch.Tensor]] = dataclasses.field(default_factory=dict)
    children: dict[str, "_Submodule"] = dataclasses.field(default_factory=dict)
    # The package's name for its class, once it has one.
    class_name: str = ""


class ModuleTree:
    """One tree for all the programs. `python_classes` names submodules' classes, by path, where they are known."""

    def __init__(self, programs: Mapping[str, ExportedProgram], python_classes: Mapping[str, str]) -> None:
        self._root = _Submodule()
        self._paths_by_identity: dict[tuple[object, ...], str] = {}
        self._storages: set[int] = set()
        # Where each method finds the tensor that it knows by a name.
        self._paths: dict[tuple[str, str], str] = {}
        self._class_names: dict[tuple[object, ...], str] = {}
        self._variants: collections.Counter[str] = collections.Counter()
        for method, program in programs.items():
            self._add_submodules(program, python_classes)
            self._add_tensors(method, program)
        if clashes := [name for name in programs if name in self._root.tensors or name in self._root.children]:
            raise _native.Error(f"'{clashes[0]}' cannot be both a method and an attribute of the module")

    def write(self, package: PackageBuilder, methods: Sequence[str]) -> str:
        """Adds the classes and objects, and returns the name of the top module's class."""
        package.set_root(self._write(package, self._root, methods))
        return self._root.class_name

    def read(self, graph: GraphText, root: Variable, method: str, name: str) -> Variable:
        """Emits the reading of the tensor that the program for `method` calls `name`. Call write() first."""
        *steps, attribute = self._paths[method, name].split(".")
        submodule, owner = self._root, root
        for step in steps:
            submodule = submodule.children[step]
            owner = graph.attribute(owner, step, quote(submodule.class_name))
        return graph.attribute(owner, attribute, "Tensor")

    def _submodule(self, path: str) -> _Submodule:
        found = self._root
        for step in filter(None, path.split(".")):
            found = found.children.setdefault(step, _Submodule())
        return found

    def _add_submodules(self, program: ExportedProgram, python_classes: Mapping[str, str]) -> None:
        stacks = (node.meta.get("nn_module_stack", {}).values() for node in program.graph.nodes)
        classes = {path: str(name) for path, name in itertools.chain.from_iterable(stacks)} | dict(python_classes)
        # A submodule that is called twice is listed again with a suffix.
        for path in (entry.fqn for entry in program.module_call_graph if "@" not in entry.fqn):
            submodule = self._submodule(path)
            submodule.python_class = submodule.python_class or classes.get(path, "")

    def _add_tensors(self, method: str, program: ExportedProgram) -> None:
        stored = list(stored_tensors(program))
        # Programs that were saved and read back have nothing in common but names.
        is_copy = self._storages.isdisjoint(_storage(tensor) for _, tensor in stored)
        for spec, tensor in sorted(stored, key=lambda entry: entry[0].kind == InputKind.CONSTANT_TENSOR):
            self._paths[method, spec.target] = self._place(method, spec.target, _ROLES[spec.kind], tensor, is_copy)
            self._storages.add(_storage(tensor))

    def _place(self, method: str, path: str, role: Role, tensor: torch.Tensor, is_copy: bool) -> str:
        identity = identity_of(tensor)
        if role == "plain" and identity in self._paths_by_identity:
            return self._paths_by_identity[identity]
        parent, dot, name = path.rpartition(".")
        owner = self._submodule(parent)
        if name in owner.tensors:
            held = owner.tensors[name][1]
            if identity_of(held) == identity or (
                is_copy and not _ANONYMOUS.search(path) and _same_values(held, tensor)
            ):
                self._paths_by_identity.setdefault(identity, path)
                return path
        while name in owner.tensors or name in owner.children:
            name = f"{name}_{method}"
        owner.tensors[name] = (role, tensor)
        self._paths_by_identity.setdefault(identity, parent + dot + name)
        return parent + dot + name

    def _write(self, package: PackageBuilder, submodule: _Submodule, methods: Sequence[str] = ()) -> _native.Object:
        children = {name: self._write(package, child) for name, child in submodule.children.items()}
        attributes: list[tuple[str, str, Role]] = [
            (name, "Tensor", role) for name, (role, _) in submodule.tensors.items()
        ]
        attributes += [(name, quote(child.class_name), "plain") for name, child in submodule.children.items()]
        base = (submodule.python_class or "torch.nn.Module").replace(".<locals>", "")
        layout = (base, tuple(attributes), tuple(methods))
        if layout not in self._class_names:
            # Instances of one Python class may differ in their attributes, which those of one Class cannot.
            self._variants[base] += 1
            self._class_names[layout] = base if self._variants[base] == 1 else f"{base}___{self._variants[base]}"
            package.add_class(self._class_names[layout], "module", attributes, methods)
        submodule.class_name = self._class_names[layout]
        made = package.make_object(submodule.class_name)
        for name, (_, tensor) in submodule.tensors.items():
            try:
                package.set_attribute(made, name, tensor)
            except _native.Error as error:
                raise _native.Error(f"Cannot store '{name}' of {base}. {error}") from None
        for name, child in children.items():
            package.set_attribute(made, name, child)
        return made
