"""Works out which float32 values of a traced program would have followed `module.to(torch.float16)`.

Export writes `x.float()`, `x.to(other.dtype)` and `x.to(device)` alike, as casts to float32. Only the first stays
float32 in a converted module. They are told apart by how the model's source spells them, and by the rule that the
operands of a product have one dtype.
"""

import enum
import operator
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_leaves

from modelrun.converter.export import arguments
from modelrun.converter.export.module_tree import identity_of, stored_tensors

aten = torch.ops.aten

_CASTS = {aten.to.dtype, aten.to.device, aten.to.dtype_layout}
_PRODUCTS = re.compile(
    r"(bi)?linear|matmul|[b]?mm|addmm|baddbmm|addbmm|(add)?mv|dot|einsum|tensordot|conv(olution|(_transpose)?\dd)"
    r"|scaled_dot_product_attention|(lstm|gru|rnn_tanh|rnn_relu)(_cell)?"
)
_CALLS_ONE_GRAPH = {"wrap_with_set_grad_enabled", "wrap_with_autocast", "wrap", "tag_activation_checkpoint"}
_CAST_ARGUMENTS = re.compile(r"\.(?:to|type)\(([^()]*)\)")
_NAMES_FLOAT32 = re.compile(r"float32|torch\.float\b|FloatTensor")
_LARGEST_HALF = torch.finfo(torch.float16).max


class _Spelling(enum.Enum):
    FLOAT32 = enum.auto()
    DEVICE_ONLY = enum.auto()
    ANOTHER_TENSORS_DTYPE = enum.auto()
    VARIABLE = enum.auto()
    UNKNOWN = enum.auto()


def _spelling_of(cast: Node) -> _Spelling:
    if str(cast.meta.get("torch_fn", ("", ""))[1]).endswith(".float"):
        return _Spelling.FLOAT32
    line = (cast.meta.get("stack_trace") or "").rstrip().rpartition("\n")[2]
    calls = [text for text in _CAST_ARGUMENTS.findall(line) if not re.fullmatch(r"[\w.=]*device", text)]
    literals = [text for text in calls if _NAMES_FLOAT32.search(text)]
    if cast.target is aten.to.dtype_layout and not literals:
        return _Spelling.DEVICE_ONLY
    if not calls or 0 < len(literals) < len(calls):
        return _Spelling.UNKNOWN
    if literals:
        return _Spelling.FLOAT32
    return _Spelling.ANOTHER_TENSORS_DTYPE if all(".dtype" in text for text in calls) else _Spelling.VARIABLE


def _is_float32(node: Any) -> bool:
    leaves = tree_leaves(node.meta.get("val")) if isinstance(node, Node) else []
    return any(isinstance(leaf, torch.Tensor) and leaf.dtype == torch.float32 for leaf in leaves)


def _has_dimensions(node: Node) -> bool:
    return not isinstance(example := node.meta["val"], torch.Tensor) or example.dim() > 0


class Precision:
    """What the nodes of one program must do differently once the module has a narrower dtype."""

    def __init__(self, program: ExportedProgram) -> None:
        # Casts to the module's dtype.
        self.following: set[Node] = set()
        # Casts that change only the device.
        self.keeping: set[Node] = set()
        # For a product, the operands to bring to the module's dtype first.
        self.narrowed: dict[Node, set[Node]] = {}
        # What a nested graph's placeholder, or one of its results as the caller sees it, stands for.
        self._origins: dict[Node, Node] = {}
        self._wide: set[Node] = set()
        # Wide values that may not fit a half, such as masks of the least float32.
        self._huge: set[Node] = set()
        # Decomposing drops a cast from float32 to float32, so an operand may be meant wider than it looks.
        self._has_all_casts = program.dialect == "TRAINING"
        placeholders = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
        stored = [(spec.kind, placeholders[spec.arg.name], identity_of(each)) for spec, each in stored_tensors(program)]
        self._weights = {node for kind, node, _ in stored if kind == InputKind.PARAMETER}
        # to() converts parameters and buffers, under whatever other names they have.
        converted = {identity for kind, _, identity in stored if kind != InputKind.CONSTANT_TENSOR}
        constants = {node for _, node, identity in stored if identity not in converted}
        nodes = [node for node in self._calls_in(program.graph_module) if _is_float32(node)]
        # The products of the first round may find casts to follow the module, which the second starts from.
        for _ in range(2):
            self._wide, self.narrowed = set(constants), {}
            for node in nodes:
                if self._is_wide(node):
                    self._wide.add(node)

    def _calls_in(self, module: GraphModule) -> Iterator[Node]:
        results: dict[Node, Any] = {}
        for node in module.graph.nodes:
            if isinstance(node.target, HigherOrderOperator):
                bodies = [getattr(module, each.target) for each in node.all_input_nodes if each.op == "get_attr"]
                bodies = [body for body in bodies if isinstance(body, GraphModule)]
                if node.target.__name__ in _CALLS_ONE_GRAPH:
                    parameters = bodies[0].graph.find_nodes(op="placeholder")
                    self._link(zip(reversed(parameters), reversed(node.args), strict=False))
                    results[node] = bodies[0].graph.output_node().args[0]
                for body in bodies:
                    yield from self._calls_in(body)
            if node.target is operator.getitem and node.args[0] in results:
                self._link([(node, results[node.args[0]][node.args[1]])])
            elif node.op == "call_function":
                yield node

    def _link(self, pairs: Any) -> None:
        self._origins |= {name: self._origin(value) for name, value in pairs if isinstance(value, Node)}

    def _origin(self, node: Node) -> Node:
        return self._origins.get(node, node)

    def _operands(self, node: Node) -> list[Node]:
        return [self._origin(each) for each in node.all_input_nodes if _is_float32(each)]

    def _is_wide(self, node: Node) -> bool:
        operands = self._operands(node)
        numbers = [leaf for leaf in tree_leaves((node.args, node.kwargs)) if type(leaf) in (int, float)]
        is_large = any(type(number) is float and _LARGEST_HALF < abs(number) < torch.inf for number in numbers)
        if is_large or ("softmax" not in str(node.target) and not self._huge.isdisjoint(self._wide & set(operands))):
            self._huge.add(node)
        if not isinstance(node.target, OpOverload):
            return not self._wide.isdisjoint(operands)
        bound = arguments.bind(node.target._schema, node.args, node.kwargs)
        if node.target in _CASTS and operands:
            return self._casts_wide(node, operands[0] in self._wide)
        if bound.get("dtype") == torch.float32 or not operands:
            return True
        if node.target is aten.type_as.default:
            return self._origin(bound["other"]) in self._wide
        if node.target._schema.is_mutable:
            return operands[0] in self._wide
        if _PRODUCTS.fullmatch(node.target._opname):
            factors = tree_leaves([value for name, value in bound.items() if name != "attn_mask"])
            return self._multiplies_wide(node, [each for each in factors if _is_float32(each)])
        if len(operands) == 1 and operands[0] in self._weights:
            self._weights.add(node)
        return not self._wide.isdisjoint([each for each in operands if _has_dimensions(each)] or operands)

    def _casts_wide(self, cast: Node, from_wide: bool) -> bool:
        spelling = _spelling_of(cast)
        if spelling is _Spelling.DEVICE_ONLY and cast not in self.following:
            self.keeping.add(cast)
            return from_wide
        follows = spelling is _Spelling.ANOTHER_TENSORS_DTYPE or (spelling is _Spelling.VARIABLE and from_wide)
        if follows and cast not in self._huge:
            self.following.add(cast)
        return cast not in self.following

    def _multiplies_wide(self, product: Node, factors: list[Node]) -> bool:
        wide = {each for each in factors if self._origin(each) in self._wide}
        narrow = {self._origin(each) for each in factors if each not in wide}
        if not wide or not (narrow if self._has_all_casts else narrow & self._weights):
            return bool(wide)
        self.narrowed[product] = wide
        for factor in wide:
            self._follow_nearest_casts(self._origin(factor))
        return False

    def _follow_nearest_casts(self, value: Node) -> None:
        """PyTorch would refuse the product, had the last cast on the way to it not been to the module's dtype."""
        pending, seen = [value], {value}
        while pending:
            node = pending.pop()
            operands = [each for each in self._operands(node) if each in self._wide]
            if node.target in _CASTS and node not in self.keeping:
                spelling = _spelling_of(node)
                casts_back = bool(operands) and spelling is _Spelling.UNKNOWN
                is_variable = spelling is _Spelling.VARIABLE and bool(self._operands(node))
                if (casts_back or is_variable) and node not in self._huge:
                    self.following.add(node)
            elif node.target is not aten.rsqrt.default and "dtype" not in node.kwargs:
                # What feeds a norm's statistics is wide on purpose.
                pending += [each for each in operands if each not in seen]
                seen.update(operands)
