"""Builds a package from the programs that torch.export made."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from modelrun._native import Error
from modelrun.converter import nesting
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.check.reference import example_leaves
from modelrun.converter.export.differentiation import differentiates
from modelrun.converter.export.inputs import Inputs
from modelrun.converter.export.module_tree import ModuleTree, stored_tensors
from modelrun.converter.export.operators import memory_of
from modelrun.converter.export.precision import Precision
from modelrun.converter.export.source import Source
from modelrun.converter.export.walker import GraphWalker, location_of
from modelrun.converter.export.written import MethodWriter, WrittenMethod
from modelrun.converter.graph_text import GraphText, Location, Variable, quote


@dataclasses.dataclass
class ConvertedMethod:
    inputs: Inputs
    # The stored tensors that running the program in PyTorch may change.
    state: list[torch.Tensor]


def build_package(
    sources: Mapping[str, Source],
    locate: Callable[[torch.fx.Node], Location] = location_of,
    written: Mapping[str, WrittenMethod] | None = None,
) -> tuple[PackageBuilder, dict[str, ConvertedMethod]]:
    python_classes = {
        path: f"{type(submodule).__module__}.{type(submodule).__qualname__}"
        for source in sources.values()
        for path, submodule in source.submodules().items()
    }
    package = PackageBuilder()
    tree = ModuleTree({name: source.program for name, source in sources.items()}, python_classes)
    class_name = tree.write(package, [*(written or ()), *sources])
    for name, write in (written or {}).items():
        MethodWriter(package, class_name).add(name, write)
    return package, {
        name: _add_method(package, tree, class_name, name, source, locate) for name, source in sources.items()
    }


def _add_method(
    package: PackageBuilder,
    tree: ModuleTree,
    class_name: str,
    name: str,
    source: Source,
    locate: Callable[[torch.fx.Node], Location],
) -> ConvertedMethod:
    program = source.program
    graph = GraphText()
    root = graph.parameter(quote(class_name), "self")
    inputs = Inputs(graph, source)
    layout_checks = graph.reserve()

    leaves = iter(inputs.leaves)
    operands: dict[str, Variable] = {}
    for node, spec in zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            operands[spec.arg.name] = next(leaves).value
        else:
            operands[spec.arg.name] = tree.read(graph, root, name, spec.target)
            operands[spec.arg.name].example = node.meta["val"]

    in_eval_mode = {path for path, submodule in source.submodules().items() if not submodule.training}
    walker = GraphWalker(graph, package, in_eval_mode, locate, Precision(program))
    walker.symbol_names = inputs.symbol_names
    walker.differentiates = differentiates(program)
    if walker.differentiates:
        # Export, which runs with gradients on, leaves no trace of the model's own enable_grad().
        graph.node("aten::set_grad_enabled", [True], [])
    walker.operators.outside_tensors = set(operands.values())
    walker.operators.unusual_layouts = {
        leaf.value.name
        for leaf, example in zip(inputs.leaves, example_leaves(program) or [], strict=False)
        if isinstance(example, torch.Tensor) and (example.storage_offset() or not example.is_contiguous())
    }
    results = _finish_writes(walker, program, operands, walker.inline(program.graph_module, list(operands.values())))
    if not source.takes_any_layout:
        with graph.inserting(layout_checks):
            inputs.require_traced_layouts(walker.operators.written)
    graph.name_hint = "result"
    result = nesting.construct(graph, program.call_spec.out_spec, iter(results))
    result = result if isinstance(result, Variable) else graph.constant(result)

    schema = f"{name}({', '.join([f'{root.type} self', *inputs.declarations])}) -> ({result.type})"
    package.add_function(f"{class_name}.{name}", schema, graph.finish(result), inputs.symbols, inputs.rules)
    state = [
        tensor
        for spec, tensor in stored_tensors(program)
        if spec.kind != InputKind.PARAMETER or operands[spec.arg.name].name in walker.operators.written
    ]
    return ConvertedMethod(inputs, state)


def _finish_writes(
    walker: GraphWalker, program: ExportedProgram, operands: Mapping[str, Variable], outputs: Sequence[Any]
) -> list[Any]:
    """Makes the writes that the program leaves to its end, all at once, and returns the method's results."""
    by_target = {spec.target or spec.arg.name: operands[spec.arg.name] for spec in program.graph_signature.input_specs}
    results, writes = [], list(walker.assignments)
    for spec, value in zip(program.graph_signature.output_specs, outputs, strict=True):
        if spec.kind == OutputKind.USER_OUTPUT:
            results.append(value)
        elif spec.kind.name.endswith("_MUTATION"):
            writes.append((by_target[spec.target], value))
        else:
            raise Error(f"Cannot convert a program that returns a {spec.kind.name.lower()}: export it for inference")

    # `self.cache += x` has written the tensor already, and then assigns it to itself.
    writes = [(target, value) for target, value in writes if value.original() is not target.original()]
    for target, value in writes:
        old, new = target.example, value.example
        if old.dim() != new.dim() or old.dtype != new.dtype or not statically_known_true(sym_eq(old.shape, new.shape)):
            raise Error(
                f"The model replaces '{target.name}', which is {old.dtype}{list(old.shape)}, by a tensor that is "
                f"{new.dtype}{list(new.shape)}, and torch.export traces for the first only. Allocate it at its full "
                "size and write into it"
            )

    overwritten = memory_of([target for target, _ in writes])

    def preserved(value: Any) -> Any:
        return value if overwritten.isdisjoint(memory_of(value)) else walker.operators.clone(value)

    results = [preserved(value) for value in results]
    for target, value in [(target, preserved(value)) for target, value in writes]:
        walker.operators.copy_into(target, value)
    return results
