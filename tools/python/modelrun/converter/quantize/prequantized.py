"""Models that PyTorch has quantized already. They are converted and checked with their weights as floats, and those are
then stored as the whole numbers that they came from."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import Node

from modelrun._native import Error
from modelrun.converter.export.module_tree import stored_tensors
from modelrun.converter.export.source import Source

ADVICE = 'Convert the float model instead, with quantize="w8a8", "int8" or "int4"'


def _is_torchao(tensor: torch.Tensor) -> bool:
    return type(tensor).__module__.startswith("torchao.")


def _floats_of(name: str, weight: Any) -> torch.Tensor:
    try:
        if type(weight).__name__ in ("Int8Tensor", "IntxUnpackedToInt8Tensor"):
            factors = getattr(weight, "act_pre_scale", None)
            floats: torch.Tensor = weight.dequantize() * (1 if factors is None else factors)
            return floats
        if type(weight).__name__.startswith("Int"):
            # Packed for one kernel, which alone can read it.
            identity = torch.eye(weight.shape[1], dtype=weight.dtype, device=weight.device)
            return torch.nn.functional.linear(identity, weight).t().contiguous()
    except Exception as error:
        raise Error(f"PyTorch cannot read the quantized weight '{name}': {error}. {ADVICE}") from error
    raise Error(f"'{name}' is a {type(weight).__name__}, and only torchao's integer weights convert. {ADVICE}")


@contextlib.contextmanager
def torchao_as_floats(module: Any) -> Iterator[dict[str, bool]]:
    """Gives the names of the weights that it replaces meanwhile, and whether each one's inputs are quantized too."""
    layers = list(module.named_modules(remove_duplicate=False)) if isinstance(module, torch.nn.Module) else []
    for path, layer in layers:
        if type(layer).__module__.startswith("torch.ao.nn.") and ".quantized" in type(layer).__module__:
            raise Error(f"'{path}' is a quantized layer of torch.ao, which export cannot record. {ADVICE}")
    places = [
        (f"{path}.{name}".lstrip("."), layer, name, weight)
        for path, layer in layers
        for name, weight in layer._parameters.items()
        if weight is not None and _is_torchao(weight)
    ]
    distinct = {id(weight): (path, weight) for path, _, _, weight in places}
    floats = {key: torch.nn.Parameter(_floats_of(*entry), False) for key, entry in distinct.items()}
    try:
        for _, layer, name, weight in places:
            layer._parameters[name] = floats[id(weight)]
        settings = ("act_quant_kwargs", "activation_quantization")
        yield {path: any(getattr(weight, each, None) for each in settings) for path, _, _, weight in places}
    finally:
        for _, layer, name, weight in places:
            layer._parameters[name] = weight


def _is_step(node: Any, prefix: str = "") -> bool:
    return isinstance(node, Node) and str(node.target).startswith(f"quantized_decomposed.{prefix}")


def pt2e_as_floats(source: Source) -> Source:
    """Without the steps that quantize and dequantize. The runtime scales a layer's inputs itself, a row at a time."""
    program = source.program
    for spec, tensor in stored_tensors(program):
        if _is_torchao(tensor):
            raise Error(f"'{spec.target}' is quantized by torchao: give the module itself to modelrun.export()")
    if not any(map(_is_step, program.graph.nodes)):
        return source
    graph = copy.deepcopy(program.graph)
    # Copying renames a node that is called after a Python builtin, such as `input`, which the signature names.
    for node, original in zip(graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name
    stored = {spec.arg.name: (spec, tensor) for spec, tensor in stored_tensors(program)}
    weights = {}
    for node in [node for node in graph.nodes if _is_step(node, "dequantize")]:
        values = node.args[0]
        if _is_step(values, "quantize"):
            node.replace_all_uses_with(values.args[0])
        elif len(values.users) == 1 and all(each.name in stored for each in node.all_input_nodes):
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), lambda each: stored[each.name][1])
            weights[stored[values.name][0].target] = torch.nn.Parameter(node.target(*args, **kwargs), False)
            values.meta["val"] = node.meta["val"]
            node.replace_all_uses_with(values)
    for node in reversed(graph.nodes):
        if not node.users and (_is_step(node) or (node.op == "call_function" and node.args and _is_step(node.args[0]))):
            graph.erase_node(node)
    if left := next(filter(_is_step, graph.nodes), None):
        raise Error(f"{left.target} is not part of a pair that quantizes and dequantizes, nor a weight's. {ADVICE}")

    specs = [
        dataclasses.replace(spec, kind=InputKind.PARAMETER, persistent=None) if spec.target in weights else spec
        for spec in program.graph_signature.input_specs
    ]
    rewritten = ExportedProgram(
        root=program.graph_module,
        graph=graph,
        graph_signature=dataclasses.replace(program.graph_signature, input_specs=specs),
        state_dict={**program.state_dict, **weights},
        range_constraints=program.range_constraints,
        module_call_graph=program.module_call_graph,
        example_inputs=program.example_inputs,
        constants={name: value for name, value in program.constants.items() if name not in weights},
        verifiers=program.verifiers,
    )
    return dataclasses.replace(
        source.with_program(rewritten), module=None, quantized_weights=dict.fromkeys(map(str, weights), True)
    )
