"""Weight-only int8: rewrites exported programs to store their matrices as int8 values and scales."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from modelrun._native import Error
from modelrun.converter.check import reference
from modelrun.converter.export.module_tree import identity_of, stored_tensors
from modelrun.converter.quantize.rounding import GROUP, values_and_scales
from modelrun.converter.tensors import to_torch

aten = torch.ops.aten

_FEWEST_ELEMENTS = 4096
_DTYPES = (torch.float32, torch.float16, torch.bfloat16)

# The runtime has the kernels. PyTorch needs only the names, for the graph to call.
_LIBRARY = torch.library.Library("modelrun", "FRAGMENT")
_LIBRARY.define("int8_linear(Tensor input, Tensor values, Tensor scales, Tensor? bias=None) -> Tensor")
_LIBRARY.define("int8_embedding(Tensor indices, Tensor values, Tensor scales) -> Tensor")


@dataclasses.dataclass(frozen=True)
class _Use:
    node: Node
    # Whether the stored matrix is [inputs, outputs]. None for a use that needs the floats.
    transposed: bool | None
    input: Any = None
    bias: Any = None


def _uses(weight: Node, transposed: bool = False) -> Iterator[_Use]:
    for node in weight.users:
        args = node.args
        place = [index for index, argument in enumerate(args) if argument is weight]
        if node.target == aten.t.default or (node.target == aten.permute.default and list(args[1]) == [1, 0]):
            yield from _uses(node, not transposed)
        elif node.target == aten.linear.default and place == [1]:
            yield _Use(node, transposed, args[0], args[2] if len(args) > 2 else node.kwargs.get("bias"))
        elif node.target == aten.embedding.default and place == [0]:
            yield _Use(node, transposed, args[1])
        elif node.target in (aten.mm.default, aten.matmul.default) and place == [1]:
            yield _Use(node, not transposed, args[0])
        elif node.target == aten.addmm.default and place == [2] and not node.kwargs:
            yield _Use(node, not transposed, args[1], args[0])
        else:
            yield _Use(node, None)


def _stored_with_uses(program: ExportedProgram) -> Iterator[tuple[torch.Tensor, list[_Use] | None]]:
    """Each stored tensor and its uses, or None if it is not a matrix that could be quantized."""
    placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    for spec, tensor in stored_tensors(program):
        is_matrix = spec.kind == InputKind.PARAMETER and tensor.dim() == 2 and tensor.dtype in _DTYPES
        yield tensor, list(_uses(placeholders[spec.arg.name])) if is_matrix else None


class _EnergyMeter(reference.ProgramRunner):
    """Adds up the mean square of each input that a matrix is multiplied by, under the matrix's identity."""

    def __init__(self, program: ExportedProgram, energies: dict[Any, torch.Tensor]) -> None:
        super().__init__(program)
        self._energies = energies
        self._products = {
            use.node: (identity_of(tensor), use)
            for tensor, uses in _stored_with_uses(program)
            for use in uses or ()
            if use.transposed is not None and use.node.target != aten.embedding.default
        }

    def run_node(self, node: Node) -> Any:
        if node in self._products:
            key, use = self._products[node]
            rows = self.env[use.input].float()
            energy = rows.reshape(-1, rows.shape[-1]).square().mean(0).nan_to_num(0, 0)
            known = self._energies.setdefault(key, torch.zeros_like(energy))
            # A matrix that is read along both dimensions keeps its floats.
            if known.shape == energy.shape:
                known += energy
        return super().run_node(node)


def _input_energies(programs: Sequence[ExportedProgram], state: Sequence[torch.Tensor]) -> dict[Any, torch.Tensor]:
    energies: dict[Any, torch.Tensor] = {}
    for program in programs:
        if (examples := reference.example_leaves(program)) is not None:
            meter = _EnergyMeter(program, energies)
            # Reporting that PyTorch cannot run a program is the check's job. Rounding can do without the figures.
            with reference.state_restored(state, None), contextlib.suppress(Exception):
                meter(reference.copy_tensors(examples))
    return energies


def _quantize_weights(
    programs: Sequence[ExportedProgram], energies: Mapping[Any, torch.Tensor]
) -> dict[Any, tuple[torch.Tensor, torch.Tensor]]:
    """By identity, so that tied weights stay tied. All of a weight's uses must read it along the same dimension."""
    tensors = {}
    layouts: dict[Any, set[bool | None]] = collections.defaultdict(set)
    for program in programs:
        for tensor, uses in _stored_with_uses(program):
            key = identity_of(tensor)
            tensors[key] = tensor
            layouts[key] |= {None} if uses is None else {use.transposed for use in uses}
    weights = {}
    for key, tensor in tensors.items():
        if layouts[key] not in ({False}, {True}) or tensor.numel() < _FEWEST_ELEMENTS:
            continue
        matrix = tensor.t() if layouts[key] == {True} else tensor
        if matrix.shape[1] % GROUP == 0 and matrix.isfinite().all():
            values, scales = values_and_scales(matrix, energies.get(key))
            weights[key] = torch.nn.Parameter(values, False), torch.nn.Parameter(scales, False)
    return weights


def _read_as_int8(weight: Node, values: torch.Tensor, scales: torch.Tensor) -> Node:
    """Makes a placeholder stand for `values`, and returns a new one after it for `scales`."""
    graph = weight.graph
    with graph.inserting_after(weight):
        scales_node = graph.placeholder(f"{weight.name}_scales")
    for use in list(_uses(weight)):
        if use.node.target == aten.embedding.default:
            use.node.target, use.node.args = torch.ops.modelrun.int8_embedding.default, (use.input, weight, scales_node)
        else:
            use.node.target = torch.ops.modelrun.int8_linear.default
            use.node.args = (use.input, weight, scales_node, use.bias)
        use.node.kwargs = {}
    _erase_transposes(weight)
    mode = weight.meta["val"].fake_mode
    weight.meta["val"] = mode.from_tensor(values, static_shapes=True)
    scales_node.meta["val"] = mode.from_tensor(scales, static_shapes=True)
    return scales_node


def _erase_transposes(node: Node) -> None:
    for user in [user for user in node.users if user.target in (aten.t.default, aten.permute.default)]:
        _erase_transposes(user)
        node.graph.erase_node(user)


def _rewritten(program: ExportedProgram, weights: Mapping[Any, tuple[torch.Tensor, torch.Tensor]]) -> ExportedProgram:
    graph = copy.deepcopy(program.graph)
    # Copying renames a node that is called after a Python builtin, such as `input`, which the signature names.
    for node, original in zip(graph.nodes, program.graph.nodes, strict=True):
        node.name = original.name

    state = dict(program.state_dict)
    specs = []
    for spec, weight in zip(program.graph_signature.input_specs, graph.find_nodes(op="placeholder"), strict=True):
        specs.append(spec)
        if spec.kind == InputKind.PARAMETER and (parts := weights.get(identity_of(state[spec.target]))):
            scales_node = _read_as_int8(weight, *parts)
            state[spec.target], state[f"{spec.target}_scales"] = parts
            specs.append(InputSpec(InputKind.PARAMETER, TensorArgument(scales_node.name), f"{spec.target}_scales"))
    return ExportedProgram(
        root=program.graph_module,
        graph=graph,
        graph_signature=dataclasses.replace(program.graph_signature, input_specs=specs),
        state_dict=state,
        range_constraints=program.range_constraints,
        module_call_graph=program.module_call_graph,
        example_inputs=program.example_inputs,
        constants=program.constants,
        verifiers=program.verifiers,
    )


def quantized(programs: Sequence[ExportedProgram], state: Sequence[torch.Tensor]) -> list[ExportedProgram]:
    """New programs, in which the matrices that only products and embeddings read are int8.

    The programs are run on their example inputs, and `state`, the tensors that they write, is put back afterwards.
    """
    weights = _quantize_weights(programs, _input_energies(programs, state))
    if not weights:
        raise Error(
            f"There is nothing to quantize: int8 is for the weights of linear layers and embeddings that have at least "
            f"{_FEWEST_ELEMENTS} values, and a multiple of {GROUP} inputs"
        )
    return [_rewritten(program, weights) for program in programs]


def describe_error(actual: Any, exact: Any) -> str:
    """How far the floats of one result are from another's, at worst."""
    largest = mean = 0.0
    for got, wanted in zip(tree_leaves(to_torch(actual)), tree_leaves(to_torch(exact)), strict=True):
        if not isinstance(wanted, torch.Tensor):
            continue
        if got.shape != wanted.shape:
            return f"the sizes of a result change from {list(wanted.shape)} to {list(got.shape)}"
        finite = wanted.isfinite()
        if wanted.is_floating_point() and (exact_values := wanted[finite].double()).any():
            error = (got[finite].double() - exact_values).nan_to_num(torch.inf, torch.inf).abs()
            largest = max(largest, float(error.max() / exact_values.abs().max()))
            mean = max(mean, float(error.norm() / exact_values.norm()))
    return f"results move by at most {largest:.2%} of their largest value, and by {mean:.2%} in root mean square"
