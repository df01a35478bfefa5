"""Puts a TorchScript module's classes, objects and methods into a package."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

from modelrun import _native
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.script.emitter import Emitter
from modelrun.converter.script.hooks import PLAIN_FORWARD, hooked_forward
from modelrun.converter.script.methods import Method, MethodChooser, MethodName
from modelrun.converter.script.modules import ModuleTree
from modelrun.converter.script.signatures import parameters_of, schema_text
from modelrun.converter.script.syntax import TypeNames
from modelrun.converter.script.values import ValueConverter, stand_in_classes


def build_package(module: torch.jit.ScriptModule) -> PackageBuilder:
    """Raises modelrun.Error, naming the place, for what cannot be converted. The module is left unchanged."""
    with stand_in_classes():
        return _Assembler(module._c).builder


class _Assembler:
    def __init__(self, root: Any) -> None:
        self.builder = PackageBuilder()
        self._types = TypeNames()
        tree = ModuleTree(root, self._types)
        self._root_class = self._types.class_name(root._type())
        chooser = MethodChooser(tree, self._types)
        before, after = (
            {f"_{kind}_{index}": chooser.simplified(hook.graph) for index, hook in enumerate(hooks)}
            for kind, hooks in (("pre_hook", root._get_forward_pre_hooks()), ("hook", root._get_forward_hooks()))
        )
        methods = chooser.choose((before | after).values())
        if not any(name.owner == self._root_class for name in methods):
            raise _native.Error("The module has no compiled method")
        forward = MethodName(self._root_class, "forward")
        is_hooked = bool(before or after) and forward in methods
        self._renamed: dict[tuple[str, str], str] = {forward: PLAIN_FORWARD} if is_hooked else {}
        if is_hooked:
            methods |= {MethodName(self._root_class, name): hook for name, hook in (before | after).items()}

        listed = defaultdict(list)
        for owner, name in [*methods, *([(self._root_class, PLAIN_FORWARD)] if is_hooked else [])]:
            listed[owner].append(name)
        self._values = ValueConverter(self.builder, self._types, tree, listed, self._used_fields(methods.values()))
        self.builder.set_root(self._values.convert(root))
        for (owner, name), method in methods.items():
            self._add_method(owner, self._renamed.get((owner, name), name), method)
        if is_hooked:
            self._add_hooked_forward(methods[forward], before, after)
        self._values.declare_remaining_classes()

    def _used_fields(self, methods: Iterable[Method]) -> dict[str, list[str]]:
        fields: dict[str, dict[str, None]] = defaultdict(dict)
        for node in (node for method in methods for node in method.nodes):
            if node.kind() in ("prim::GetAttr", "prim::SetAttr"):
                fields[self._types.class_name(node.inputsAt(0).type())][node.s("name")] = None
        return {name: list(names) for name, names in fields.items()}

    def _add_method(self, owner: str, name: str, method: Method) -> None:
        parameters = parameters_of(method, self._types, is_entry=owner == self._root_class)
        [result] = (self._types.text(value.type()) for value in method.graph.outputs())
        text = Emitter(self.builder, self._types, self._values, self._renamed).function(method.graph, parameters)
        self.builder.add_function(f"{owner}.{name}", schema_text(name, parameters, result), text)

    def _add_hooked_forward(self, forward: Method, before: dict[str, Method], after: dict[str, Method]) -> None:
        hooks = ({name: hook.graph for name, hook in group.items()} for group in (before, after))
        text, result = hooked_forward(self._types, forward.graph, *hooks)
        schema = schema_text("forward", parameters_of(forward, self._types, is_entry=False), result)
        self.builder.add_function(f"{self._root_class}.forward", schema, text)
