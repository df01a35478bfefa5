"""Reduces a TorchScript graph to the constructs that a package has.

PyTorch offers no way to reach the body of a free function or of a script class's method, except to inline it. So those
are inlined, and only calls to modules and interfaces remain.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from modelrun.converter.script.syntax import JitType

Graph = Any
Node = Any
Value = Any

#: The attribute of a node that stands for a construct which cannot be converted, and describes it.
REFUSAL = "refusal"

_compiler: Any = torch._C
_SCRIPTED_PLACE = re.compile(r'  File "(.*)", line (\d+)')
_TRACED_PLACE = re.compile(r"^(.+)\((\d+)\): ", re.MULTILINE)
_TORCH_FUNCTIONS = re.compile(r"(^|/)torch/(?!nn/modules/)")


class Place(NamedTuple):
    file: str
    line: int
    is_traced: bool


def place_of(node: Node) -> Place | None:
    text = node.sourceRange()
    if match := _SCRIPTED_PLACE.match(text):
        return Place(match[1], int(match[2]), is_traced=False)
    frames = [Place(file, int(line), is_traced=True) for file, line in _TRACED_PLACE.findall(text)]
    return next((frame for frame in frames if not _is_inside_torch(frame)), frames[0] if frames else None)


def _is_inside_torch(place: Place) -> bool:
    return _TORCH_FUNCTIONS.search(Path(place.file).as_posix()) is not None


def walk(block: Graph) -> Iterator[Node]:
    """Every node, also inside blocks. The caller may replace the node that it was given."""
    for node in list(block.nodes()):
        for inner in node.blocks():
            yield from walk(inner)
        yield node


def sorted_class(node: Node) -> JitType | None:
    """The script class whose `__lt__` the node needs, if it sorts a list of objects."""
    if node.kind() not in ("aten::sort", "aten::sorted") or node.inputsAt(0).type().kind() != "ListType":
        return None
    element = node.inputsAt(0).type().getElementType()
    return element if element.kind() == "ClassType" else None


def method_graph(owner: JitType, name: str, arguments: Sequence[JitType], result: JitType) -> Graph:
    """A graph that only calls a script class's method, and that simplify() turns into the method itself."""
    graph = _compiler.Graph()
    inputs = [graph.addInput().setType(jit_type) for jit_type in (owner, *arguments)]
    call = graph.appendNode(graph.create("prim::CallMethod", inputs, 1)).s_("name", name)
    graph.registerOutput(call.output().setType(result))
    return graph


def simplify(
    original: Graph, is_module: Callable[[JitType], bool], training: Callable[[JitType], bool | None]
) -> Graph:
    """`training` tells a module class's mode, if it is settled. The branches of the other mode are dropped."""
    graph = original.copy()
    _inline(graph, is_module)
    while _expand_with_statements(graph) or _expand_forks(graph):
        _inline(graph, is_module)
    _fold_attributes(graph, training)
    _mark_autocast(graph)
    _compiler._jit_pass_constant_propagation_immutable_types(graph)
    _compiler._jit_pass_dce(graph)
    return graph


def _insert(graph: Graph, before: Node, kind: str, inputs: Sequence[Value], result: JitType) -> Node:
    node = graph.create(kind, list(inputs), 1).insertBefore(before)
    node.output().setType(result)
    node.copyMetadata(before)
    return node


def _insert_none(graph: Graph, before: Node) -> Node:
    return _insert(graph, before, "prim::Constant", [], _compiler.NoneType.get())


def _insert_bool(graph: Graph, before: Node, value: bool) -> Node:
    return _insert(graph, before, "prim::Constant", [], _compiler.BoolType.get()).i_("value", value)


def _replace(old: Node, new: Node) -> None:
    old.output().replaceAllUsesWith(new.output())
    old.destroy()


def _inline(graph: Graph, is_module: Callable[[JitType], bool]) -> None:
    receivers = {}
    spans = []
    for node in walk(graph):
        if node.kind() == "prim::CallMethod" and is_module(node.inputsAt(0).type()):
            receivers[node.inputsAt(0).unique()] = (node.inputsAt(0), node.inputsAt(0).type())
        elif node.kind() == "prim::CallFunction" and place_of(node):
            start, end = _insert_none(graph, node), _insert_none(graph, node)
            end.moveAfter(node)
            spans.append((start, end))
    # PyTorch leaves a call alone when it cannot see the receiver's class.
    for receiver, _ in receivers.values():
        receiver.setType(_compiler.AnyType.get())
    _compiler._jit_pass_inline(graph)
    for start, end in spans:
        _credit_caller(start, end)
    for receiver, jit_type in receivers.values():
        receiver.setType(jit_type)


def _credit_caller(start: Node, end: Node) -> None:
    """Gives the call's own line to what was inlined from PyTorch's functions, whose lines tell a user nothing."""
    node = end.prev()
    while node != start:
        for each in [node, *(inner for block in node.blocks() for inner in walk(block))]:
            if (place := place_of(each)) is None or _is_inside_torch(place):
                each.copyMetadata(start)
        node = node.prev()
    start.destroy()
    end.destroy()


def _expand_with_statements(graph: Graph) -> bool:
    nodes = [node for node in walk(graph) if node.kind() in ("prim::Enter", "prim::Exit")]
    for node in nodes:
        is_exit = node.kind() == "prim::Exit"
        no_exception = [_insert_none(graph, node).output()] * 3 if is_exit else []
        call = _insert(graph, node, "prim::CallMethod", [node.input(), *no_exception], node.output().type())
        _replace(node, call.s_("name", "__exit__" if is_exit else "__enter__"))
    return bool(nodes)


def _expand_forks(graph: Graph) -> bool:
    """Runs forked work at once. Every future becomes a value that only seems to be one, and waiting unwraps it."""
    forks = [node for node in walk(graph) if node.kind() == "prim::fork"]
    for node in forks:
        graph.setInsertPoint(node)
        [result] = graph.insertGraph(node.g("Subgraph"), list(node.inputs()))
        graph.setInsertPoint(graph.return_node())
        _replace(node, _insert(graph, node, "prim::unchecked_cast", [result], node.output().type()))
    return bool(forks)


def _mark_autocast(graph: Graph) -> None:
    """Autocast for a GPU changes nothing on the CPU, whose results a package gives on every device."""
    for creation in graph.findAllNodes("prim::CreateObject"):
        if ".autocast_mode." not in creation.output().type().annotation_str:
            continue
        writes = (use.user for use in creation.output().uses() if use.user.kind() == "prim::SetAttr")
        settings = {write.s("name"): write.inputsAt(1).toIValue() for write in writes}
        if settings.get("_enabled") is not False and settings.get("device") != "cuda":
            # Nothing reads the object, so it will be removed. A print stays for as long as its branch does.
            marker = graph.create("prim::Print", [], 0).insertAfter(creation).s_(REFUSAL, "autocast for the CPU")
            marker.copyMetadata(creation)


def _fold_attributes(graph: Graph, training: Callable[[JitType], bool | None]) -> None:
    for node in graph.findAllNodes("prim::GetAttr"):
        if node.s("name") == "training" and (mode := training(node.input().type())) is not None:
            _replace(node, _insert_bool(graph, node, mode))
        elif node.s("name") == "use_nested_tensor" and node.input().type().name() == "TransformerEncoder":
            _replace(node, _insert_bool(graph, node, False))
            _drop_nested_tensors(graph)


def _drop_nested_tensors(graph: Graph) -> None:
    """TransformerEncoder's shortcut for padded batches is out of reach once turned off, but PyTorch cannot tell."""
    for node in walk(graph):
        if node.kind() == "aten::_nested_tensor_from_mask_left_aligned":
            _replace(node, _insert_bool(graph, node, False))
        elif node.kind() in ("aten::_nested_tensor_from_mask", "aten::to_padded_tensor"):
            _replace(node, _insert(graph, node, "prim::Uninitialized", [], node.output().type()))
