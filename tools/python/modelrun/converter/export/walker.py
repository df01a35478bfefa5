"""Walks a traced FX graph, and emits each node."""

import contextlib
import operator
import re
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch._ops import HigherOrderOperator, OpOverload
from torch.fx import GraphModule, Node, map_arg
from torch.utils._pytree import tree_leaves, tree_map

from modelrun._native import Error
from modelrun.converter.builder import PackageBuilder, source_path
from modelrun.converter.export import arguments, differentiation, scalars
from modelrun.converter.export.control_flow import HIGHER_ORDER_OPERATORS
from modelrun.converter.export.decompositions import NoDecomposition
from modelrun.converter.export.operators import OperatorEmitter, is_differentiable, memory_of
from modelrun.converter.export.precision import Precision
from modelrun.converter.export.recording import is_in_autograd_function
from modelrun.converter.graph_text import GraphText, Location, Variable

aten = torch.ops.aten

_FRAME = re.compile(r'^\s*File "(.+)", line (\d+)', re.MULTILINE)
_PYTORCH_FILE = re.compile(r"(^|[/\\])torch[/\\](nn|_\w+|functional|amp|autograd|export|fx|utils)\b|^<eval_with_key>")


def location_of(node: Node) -> Location:
    """The innermost line that is the model's own, and not that of a layer in torch.nn."""
    frames = _FRAME.findall(node.meta.get("stack_trace") or "")
    own = [frame for frame in frames if not _PYTORCH_FILE.search(frame[0])] or frames
    file, line = own[-1] if own else ("", 0)
    scopes = [path for path, _ in node.meta.get("nn_module_stack", {}).values() if path.isprintable()]
    scope = scopes[-1] if scopes and not scopes[-1].startswith("_empty_nn_module_stack") else ""
    return Location(scope, source_path(file), int(line))


def is_rebinding(node: Node) -> bool:
    """Whether export added `node` to stand for an assignment, `self.buffer = value`."""
    return node.target is aten.copy_.default and node.name.startswith("copy__default")


def _trains(op: OpOverload, bound: dict[str, Any]) -> bool:
    if op.namespace != "aten":
        return False
    if "running_mean" in bound:
        return bound["running_mean"] is not None and bool(bound.get("training") or bound.get("use_input_stats"))
    return bool(bound.get("train") and bound.get("p"))


def _only_trains(op: OpOverload, bound: dict[str, Any]) -> bool:
    """Whether the call draws random numbers inside an operator whose kernel draws none."""
    if op.namespace != "aten":
        return False
    if "rrelu" in op._opname:
        return bool(bound["training"])
    return bool(bound.get("dropout_p") or (bound.get("train") and bound.get("dropout")))


class GraphWalker:
    """`in_eval_mode` has the paths of the submodules that are known to be, whose dropout is therefore deliberate."""

    def __init__(
        self,
        graph: GraphText,
        package: PackageBuilder,
        in_eval_mode: Container[str],
        locate: Callable[[Node], Location],
        precision: Precision,
    ) -> None:
        self.graph = graph
        self.operators = OperatorEmitter(graph, package, self.inline)
        # Pairs of a stored tensor and the value that it takes when the method returns.
        self.assignments: list[tuple[Variable, Variable]] = []
        # How to say, in a message, where each of export's symbols comes from.
        self.symbol_names: dict[str, str] = {}
        # Otherwise requires_grad_() is left out, since it would only slow the method down.
        self.differentiates = False
        self._package = package
        self._in_eval_mode = in_eval_mode
        self._locate = locate
        self._precision = precision

    def inline(self, module: GraphModule, operands: Sequence[Any]) -> Any:
        """Emits the nodes of `module`, and returns its results."""
        values: dict[Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), operands, strict=True))
        caller = self.graph.location
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(node.target)(module))
            elif node.op in ("call_function", "call_module", "call_method"):
                if not self.operators.is_replacing:
                    location = self._locate(node)
                    self.graph.location = location if location.file or location.scope else caller
                    self.graph.name_hint = node.name
                values[node] = self._emit_located(node, *self._operands_of(node, values))
                if is_in_autograd_function(node) and not all(map(is_in_autograd_function, node.users)):
                    values[node] = self._leave_autograd_function(node, values)
        self.graph.location = caller
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _operands_of(self, node: Node, values: dict[Node, Any]) -> Any:
        narrowed = {
            each: self._in_module_dtype(values[each])
            for each in node.all_input_nodes
            if each in self._precision.narrowed.get(node, ())
        }
        return map_arg((node.args, node.kwargs), lambda each: narrowed.get(each, values[each]))

    def _in_module_dtype(self, tensor: Variable) -> Any:
        return self.operators.call(aten.to.dtype, [tensor, arguments.module_dtype(self.graph)], {}, tensor.example)

    def _leave_autograd_function(self, node: Node, values: dict[Node, Any]) -> Any:
        """Export keeps the function's forward alone, whose derivative need not be what its backward gives."""
        result = values[node]
        if not is_differentiable(result):
            return result
        inside, inputs = [node], {}
        for current in inside:
            for source in current.all_input_nodes:
                if not is_in_autograd_function(source):
                    inputs[source] = values[source]
                elif source not in inside:
                    inside.append(source)
        listed = self.graph.call("prim::ListConstruct", list(filter(is_differentiable, inputs.values())), "Tensor[]")
        marked = self.graph.call("modelrun::custom_backward", [result, listed], "Tensor")
        return Variable(marked.name, "Tensor", result.example, memory_of(result))

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        constant = self.graph.once(f"prim::Constant[pool={self._package.add_constant(value)}]()", "Tensor", "constant")
        constant.example = value
        return constant

    def _emit_located(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        try:
            result = self._emit(node, args, kwargs)
        except Error as error:
            if isinstance(node.target, HigherOrderOperator):
                raise
            raise Error(f"Cannot convert {node.target}{self.graph.location}. {error}") from None
        for variable, example in zip(tree_leaves(result), tree_leaves(node.meta.get("val")), strict=False):
            if isinstance(variable, Variable) and variable.example is None:
                variable.example = example
        return result

    def _emit(self, node: Node, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        target, example = node.target, node.meta.get("val")
        if target is operator.getitem:
            return args[0][args[1]]
        if target is differentiation.GRAD:
            return differentiation.emit_gradients(self.graph, *args)
        if target is differentiation.MARK and self.differentiates:
            self.graph.call(
                "aten::requires_grad_", list(arguments.bind(target._schema, args, kwargs).values()), "Tensor"
            )
            return args[0]
        if is_rebinding(node):
            self.assignments.append((args[0], args[1]))
            return args[0]
        if target is aten._assert_scalar.default:
            args = [args[0], self._explain_assertion(args[1])]
        if isinstance(target, OpOverload):
            bound = arguments.bind(target._schema, args, kwargs)
            if _only_trains(target, bound) or (_trains(target, bound) and not self._is_deliberate(node)):
                raise Error("The layer is in training mode: call eval() on the module before exporting it")
            if node in self._precision.following:
                args, kwargs = arguments.unbind(
                    target._schema, list({**bound, "dtype": arguments.module_dtype(self.graph)}.values())
                )
            elif node in self._precision.keeping:
                kwargs = {**kwargs, "dtype": None}
            return self.operators.call(target, args, kwargs, example)
        name = getattr(target, "__name__", str(target))
        if name in ("_set_grad_enabled", "_guards_fn"):
            return None
        with contextlib.suppress(scalars.UnknownFunction, NoDecomposition):
            if isinstance(target, HigherOrderOperator) and name in HIGHER_ORDER_OPERATORS:
                return HIGHER_ORDER_OPERATORS[name](self, example, *args, **kwargs)
            operands = [argument for argument in args if argument is not None]
            if operands and all(map(arguments.is_number, tree_leaves(operands))):
                return scalars.apply(self.graph, name, operands)
        return self._emit_unsupported(f"{getattr(target, 'namespace', 'python')}::{name}", example)

    def _is_deliberate(self, node: Node) -> bool:
        return self.operators.is_replacing or location_of(node).scope in self._in_eval_mode

    def _explain_assertion(self, message: str) -> str:
        """Replaces export's symbols by the sizes of arguments that they stand for."""
        message = re.sub(r" on node '\w+'$", "", message)
        return re.sub(r"\bs\d+\b", lambda symbol: self.symbol_names.get(symbol[0], symbol[0]), message)

    def _emit_unsupported(self, name: str, example: Any) -> Any:
        """Leaves a node that no operator has, to be reported with all the others."""
        if self.operators.is_replacing:
            raise NoDecomposition(name)
        types = [arguments.type_of_example(leaf) for leaf in tree_leaves(example)]
        results = iter(self.graph.node(re.sub(r"[^\w:]", "_", name), [], types))
        return tree_map(lambda _: next(results), example)
