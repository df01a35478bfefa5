"""What the converter needs to know about a node's operator."""

import functools
from typing import Any

import torch

from modelrun import _native
from modelrun.converter.script.graphs import REFUSAL, Node

#: Nodes that the runtime or the emitter handles without an operator of that name.
_BUILT_IN = {
    *(f"prim::{name}" for name in ("Constant", "If", "Loop", "GetAttr", "SetAttr", "CallMethod", "CreateObject")),
    "aten::wait",
}
_PYTORCH_NAMESPACES = ("aten::", "prim::", "prims::", "quantized::", "mkldnn::", "prepacked::", "torchvision::")
_TRAINING_FLAGS = {"train": "p", "training": "running_mean", "use_input_stats": "running_mean"}


@functools.cache
def _parse_schema(text: str) -> Any:
    return None if text == "(no schema)" else torch._C.parse_schema(text)


def schema_of(node: Node) -> Any:
    """None for the nodes that TorchScript's interpreter handles itself."""
    return None if node.kind() in _BUILT_IN else _parse_schema(node.schema())


def full_name(node: Node) -> str:
    schema = schema_of(node)
    return f"{node.kind()}.{schema.overload_name}" if schema and schema.overload_name else str(node.kind())


def is_custom(node: Node) -> bool:
    return not node.kind().startswith(_PYTORCH_NAMESPACES) and not is_profiling(node)


def is_profiling(node: Node) -> bool:
    return bool(node.kind().startswith("profiler::"))


def takes_numbers(node: Node) -> bool:
    """Whether the operator is one of those for which PyTorch wraps a Python number in a tensor."""
    return node.kind().removeprefix("aten::").removesuffix("_") in ("add", "sub", "mul", "div", "floor_divide")


def writes_to_out(node: Node) -> bool:
    """Whether this is a call with one `out=` argument, for which the runtime has only the plain form."""
    schema = schema_of(node)
    outs = [argument for argument in schema.arguments if argument.is_out] if schema else []
    return len(outs) == 1 and not _native.has_operator(full_name(node))


def unconvertible_construct(node: Node) -> str | None:
    """A description, if the node is one that no operator could make up for."""
    kind = node.kind()
    if kind == "prim::PythonOp":
        return f"a call to the Python function '{node.pyname()}'"
    if kind == "prim::CallFunction" or node.hasAttribute("Subgraph"):
        return f"the construct {kind}"
    return node.s(REFUSAL) if node.hasAttribute(REFUSAL) else None


def is_supported(node: Node) -> bool:
    """Errs towards False. The linker has the last word on what must be converted."""
    if node.kind() in _BUILT_IN or is_profiling(node) or _native.has_operator(full_name(node)):
        return True
    # One of the runtime's overloads for scalars and containers stands for many of TorchScript's.
    is_primitive = not torch._C._dispatch_has_kernel(full_name(node))
    return is_primitive and node.kind() in _registered_names()


@functools.cache
def _registered_names() -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in _native.operators())


def behaves_as_in_training(node: Node) -> bool:
    """Whether the node may drop out values, or update running statistics."""
    schema = schema_of(node)
    if schema is None or not node.kind().startswith("aten::"):
        return False
    inputs = {argument.name: value for argument, value in zip(schema.arguments, node.inputs(), strict=False)}

    def is_off(name: str) -> bool:
        if name not in inputs:
            return False
        producer = inputs[name].node()
        if producer.kind() != "prim::Constant":
            return bool(inputs[name].type().kind() == "NoneType")
        value = inputs[name].toIValue()
        return not isinstance(value, torch.Tensor) and not value

    return any(
        flag in inputs and not (is_off(flag) or is_off(amount) or is_off("dropout"))
        for flag, amount in _TRAINING_FLAGS.items()
    )
