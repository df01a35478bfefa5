"""Chooses the methods that go into a package."""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch

from modelrun import _native
from modelrun.converter.builder import source_path
from modelrun.converter.script import graphs, operators
from modelrun.converter.script.graphs import Graph, Node
from modelrun.converter.script.modules import ModuleTree, is_training, method_names
from modelrun.converter.script.syntax import JitType, TypeNames, is_native_class


class MethodName(NamedTuple):
    owner: str
    name: str


@dataclasses.dataclass
class Method:
    graph: Graph
    #: PyTorch's schema. None for a script class's method, which only programs call.
    schema: torch.FunctionSchema | None

    def __post_init__(self) -> None:
        self.nodes = list(graphs.walk(self.graph))


def _where(node: Node) -> str:
    place = graphs.place_of(node)
    return f" at {source_path(place.file)}:{place.line}" if place else ""


class MethodChooser:
    """The root's entry points must convert, with all that they can reach in the module's mode. Every other method is
    kept if it can be, so that users may call it too: it is no fault that a loss function does not convert."""

    def __init__(self, tree: ModuleTree, types: TypeNames) -> None:
        self._tree = tree
        self._types = types
        self._methods: dict[MethodName, Method] = {}

    def choose(self, hooks: Iterable[Method]) -> dict[MethodName, Method]:
        hooks = list(hooks)
        chosen = self._reachable([*self._entry_points(), *(name for hook in hooks for name in self._callees(hook))])
        self._refuse_constructs([*hooks, *chosen.values()])
        self._refuse_training_layers(chosen)
        for owner, each in self._tree.classes.items():
            for name in method_names(each.example):
                extra = self._reachable([MethodName(owner, name)], known=chosen)
                nodes = (node for method in extra.values() for node in method.nodes)
                if all(operators.is_supported(node) and not operators.unconvertible_construct(node) for node in nodes):
                    chosen |= extra
        return chosen

    def simplified(self, graph: Graph, schema: torch.FunctionSchema | None = None) -> Method:
        return Method(graphs.simplify(graph, self._tree.is_module, self._tree.training), schema)

    def _entry_points(self) -> list[MethodName]:
        """`forward`, and the methods that are there only because they were exported."""
        root = self._tree.root
        helpers = {
            node.s("name")
            for name in method_names(root)
            for node in graphs.walk(root._get_method(name).graph)
            if node.kind() == "prim::CallMethod" and node.inputsAt(0).type() == root._type()
        }
        owner = self._types.class_name(root._type())
        return [MethodName(owner, name) for name in method_names(root) if name not in helpers - {"forward"}]

    def _reachable(
        self, starts: Iterable[MethodName], known: dict[MethodName, Method] | None = None
    ) -> dict[MethodName, Method]:
        found: dict[MethodName, Method] = {}
        pending = list(starts)
        while pending:
            name = pending.pop(0)
            if name not in found and name not in (known or {}):
                found[name] = self._method(name)
                self._note_classes(found[name])
                pending += self._callees(found[name])
            if not pending:
                # A class that came to light late may implement an interface that an earlier method calls.
                callees = (callee for method in found.values() for callee in self._callees(method))
                pending = [callee for callee in callees if callee not in found and callee not in (known or {})]
        return found

    def _method(self, name: MethodName) -> Method:
        if name not in self._methods:
            compiled = self._tree.classes[name.owner].example._get_method(name.name)
            self._methods[name] = self.simplified(compiled.graph, compiled.schema)
        return self._methods[name]

    def _note_classes(self, method: Method) -> None:
        for node in method.nodes:
            if node.kind() == "prim::CreateObject":
                self._types.class_name(node.output().type())

    def _callees(self, method: Method) -> Iterator[MethodName]:
        for node in method.nodes:
            if (element := graphs.sorted_class(node)) is not None:
                yield self._callee(element, "__lt__", [element], torch.BoolType.get())
            if node.kind() != "prim::CallMethod":
                continue
            receiver, *arguments = (value.type() for value in node.inputs())
            owners = [receiver]
            if receiver.kind() == "InterfaceType":
                owners = [each for each in self._types.classes() if each.isSubtypeOf(receiver)]
            for owner in owners:
                yield self._callee(owner, node.s("name"), arguments, node.output().type())

    def _callee(self, owner: JitType, method: str, arguments: list[JitType], result: JitType) -> MethodName:
        name = MethodName(self._types.class_name(owner), method)
        if name not in self._methods and not self._tree.is_module(owner):
            if is_native_class(owner):
                raise _native.Error(f"Cannot convert a call to {owner.annotation_str}, which is a C++ class")
            self._methods[name] = self.simplified(graphs.method_graph(owner, method, arguments, result))
        return name

    @staticmethod
    def _refuse_constructs(methods: Iterable[Method]) -> None:
        found = {
            f"  {construct}{_where(node)}": None
            for method in methods
            for node in method.nodes
            if (construct := operators.unconvertible_construct(node))
        }
        if found:
            raise _native.Error(
                "\n".join([f"The model has {len(found)} construct(s) that cannot be converted:", *found])
            )

    def _refuse_training_layers(self, methods: dict[MethodName, Method]) -> None:
        for (owner, _), method in methods.items():
            instances = self._tree.classes[owner].instances if owner in self._tree.classes else {}
            for node in filter(operators.behaves_as_in_training, method.nodes):
                for path, instance in instances.items():
                    if is_training(instance):
                        layer = f"The layer '{path}'" if path else "The module"
                        raise _native.Error(
                            f"{layer} ({instance._type().name()}) is in training mode, where {node.kind()}"
                            f"{_where(node)} behaves differently. Call eval() on the module first, and trace it "
                            "again if it was traced."
                        )
