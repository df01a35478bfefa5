"""Makes torch.export record what it would leave out, because it changed nothing for the example."""

import contextlib
import functools
import re
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from modelrun.converter.check import attributes
from modelrun.converter.export import differentiation, encoders

aten = torch.ops.aten

# The keys under which nodes are annotated.
_AUTOGRAD_FUNCTION = "modelrun.autograd_function"
_SPARE_NAME = "modelrun.spare_name"

_CALLS_FORWARD = re.compile(r"\.apply\(.*\n\s*File .*, in forward\n")
_CASTS = {torch.Tensor.to, torch.Tensor.float, torch.Tensor.type, torch.Tensor.type_as, torch.Tensor.cpu}
_READS_LAYOUT = {torch.Tensor.is_contiguous, torch.Tensor.stride, torch.Tensor.dim_order}


@contextlib.contextmanager
def _annotating(key: str) -> Iterator[None]:
    """Marks the nodes that are traced meanwhile. torch.fx's own annotations would cost the nodes their submodules."""
    mode = get_proxy_mode()
    last = next(iter(reversed(mode.tracer.graph.nodes)), None) if mode is not None else None
    yield
    for node in reversed(mode.tracer.graph.nodes) if mode is not None else ():
        if node is last:
            break
        node.meta["custom"] = {**node.meta.get("custom", {}), key: True}


def _annotation_of(node: Node, key: str) -> Any:
    return node.meta.get("custom", {}).get(key)


def is_in_autograd_function(node: Node) -> bool:
    """A program that was traced with no Recorder shows it only in the Python that led to the node."""
    return bool(_annotation_of(node, _AUTOGRAD_FUNCTION) or _CALLS_FORWARD.search(node.meta.get("stack_trace") or ""))


class Recorder(TorchFunctionMode):
    """Watches the model's own Python while it is traced."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        # Whether the model looked at strides, and so may have decided something by them.
        self.read_layout = False
        self._module = module
        self._stored: set[int] = set()
        self._tape = differentiation.Tape()

    def watching(self, name: str) -> Callable[..., Any]:
        """What to trace in place of the module's method `name`."""
        module, own = self._module, vars(self._module).get(name)

        @functools.wraps(getattr(module, name))
        def watched(*args: Any, **kwargs: Any) -> Any:
            # By now export has put its own stand-ins in the module.
            self._stored = {id(tensor) for tensor in attributes.tensors_of(self._module)}
            with self, _autograd_functions_noted(), _inference_mode_as_no_grad(), encoders.padding_as_in_inference():
                return own(*args, **kwargs) if own else getattr(type(module), name)(module, *args, **kwargs)

        return watched

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return function(*args, **kwargs)
        if function in self._tape.replacements:
            return self._tape.replacements[function](*args, **kwargs)
        if kwargs.get("requires_grad") is True:
            return self._tape.mark(function(*args, **{**kwargs, "requires_grad": False}))
        if function in _READS_LAYOUT:
            self.read_layout = True
        elif function == torch.Tensor.data.__get__:
            return args[0].detach()
        elif function is torch.Tensor.contiguous and self._is_computed(args[0]):
            return aten.contiguous.default(_spare_name(args[0]), **kwargs)
        elif function in _CASTS and self._is_computed(args[0]) and args[0].is_floating_point():
            return function(_spare_name(args[0]), *args[1:], **kwargs)
        return function(*args, **kwargs)

    def _is_computed(self, tensor: torch.Tensor) -> bool:
        """`self.table = self.table.to(x.device)` must stay the assignment of a tensor to itself."""
        is_traced = isinstance(tensor, torch._subclasses.FakeTensor)
        return is_traced and tensor.layout == torch.strided and id(tensor) not in self._stored


def _spare_name(tensor: torch.Tensor) -> torch.Tensor:
    """When an operator returns its operand, export takes all later uses of the operand for uses of the result."""
    with _annotating(_SPARE_NAME):
        return aten.alias.default(tensor)


def _annotated(forward: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(forward)
    def annotated(*args: Any, **kwargs: Any) -> Any:
        versions = {id(each): each._version for each in args if isinstance(each, torch.Tensor)}

        def with_a_node(result: torch.Tensor) -> torch.Tensor:
            """A function that only changes the gradient may call no operator at all."""
            return aten.alias.default(result) if versions.get(id(result)) == result._version else result

        with _annotating(_AUTOGRAD_FUNCTION):
            return tree_map_only(torch.Tensor, with_a_node, forward(*args, **kwargs))

    return annotated


@contextlib.contextmanager
def _autograd_functions_noted() -> Iterator[None]:
    """A model may hold on to a function's `apply`, but that looks up `forward` on every call."""
    functions = torch.autograd.Function.__subclasses__()
    for function in functions:
        functions += [each for each in function.__subclasses__() if each not in functions]
    with contextlib.ExitStack() as stack:
        for function in functions:
            # PyTorch's own give the true derivative.
            if "forward" in vars(function) and not function.__module__.startswith("torch."):
                stack.enter_context(mock.patch.object(function, "forward", staticmethod(_annotated(function.forward))))
        yield


@contextlib.contextmanager
def _inference_mode_as_no_grad() -> Iterator[None]:
    """Export records only the second."""
    regions: list[Any] = []

    def enter(mode: Any) -> None:
        regions.append(torch.no_grad() if mode.mode else contextlib.nullcontext())
        regions[-1].__enter__()

    with (
        mock.patch.object(torch.inference_mode, "__enter__", enter),
        mock.patch.object(torch.inference_mode, "__exit__", lambda _, *error: regions.pop().__exit__(*error)),
    ):
        yield


def _storages(value: Any) -> set[int]:
    examples = tree_leaves([node.meta.get("val") for node in tree_leaves(value) if isinstance(node, Node)])
    return {
        each.untyped_storage()._cdata
        for each in examples
        if isinstance(each, torch.Tensor) and each.layout == torch.strided
    }


def remove_needless_nodes(program: ExportedProgram) -> None:
    """Takes out what a Recorder added, but for each contiguous() that can matter with other arguments.

    The rest would only stop the runtime from choosing its own layouts.
    """
    modules = [module for module in program.graph_module.modules() if isinstance(module, GraphModule)]
    nodes = [node for module in modules for node in module.graph.nodes]
    observed = _storages([module.graph.output_node().args for module in modules])
    for node in nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable:
            observed |= _storages(node)
    names = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT}
    # What has the layout of an argument.
    inherited = _storages([node for node in program.graph.find_nodes(op="placeholder") if node.name in names])
    for node in nodes:
        if torch.Tag.pointwise in getattr(node.target, "tags", ()):
            if all(_storages(each) <= inherited for each in node.all_input_nodes):
                inherited |= _storages(node)
            continue
        is_spare = node.target is aten.alias.default and _annotation_of(node, _SPARE_NAME)
        is_idle = node.target is aten.contiguous.default and _storages(node) == _storages(node.args[0])
        is_needless = is_spare or (is_idle and _storages(node).isdisjoint(observed | inherited))
        # The program's signature knows its results by name.
        if is_needless and all(user.op != "output" for user in node.users):
            node.replace_all_uses_with(node.args[0])
            node.graph.erase_node(node)
    for module in modules:
        module.recompile()
