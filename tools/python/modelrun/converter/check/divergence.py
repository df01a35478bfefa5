"""Finds the first operator at which the runtime and PyTorch part ways."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from modelrun._conversion import Divergence
from modelrun._native import load
from modelrun.converter.check import agreement, reference
from modelrun.converter.check.checking import MethodCheck
from modelrun.converter.export import exported, tracing
from modelrun.converter.export.walker import location_of
from modelrun.converter.graph_text import Location


class _RecordingRunner(reference.ProgramRunner):
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        super().__init__(program)
        self.results: dict[torch.fx.Node, Any] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        result = super().run_node(node)
        if isinstance(node.target, torch._ops.OperatorBase) and "empty" not in str(node.target):
            self.results[node] = reference.copy_tensors(result)
        return result


def compare(
    module: torch.nn.Module, args: Any, kwargs: Mapping[str, Any] | None, tolerance: float
) -> Divergence | None:
    source = tracing.trace(module, args, kwargs, None)
    program = source.program
    leaves = reference.example_leaves(program) or []

    def label(node: torch.fx.Node) -> Location:
        """The runtime reports each operator's scope, which here is the name of the node that it came from."""
        return Location(node.name) if node.graph is program.graph else Location()

    package, methods = exported.build_package({"forward": source}, label)
    with tempfile.TemporaryDirectory() as folder:
        package.write(path := Path(folder, "model.pkg"))
        plain, optimized = load(path, optimize=False), load(path)
        check = MethodCheck(plain, "forward", source, methods["forward"], leaves)
        # A node may have become several operators, the last of which gives its result.
        observed: dict[str, list[Any]] = {}
        check.result_of(plain, observer=lambda _name, results, scope, *_: observed.update({scope: results}))
        final = check.result_of(optimized)

    runner = _RecordingRunner(program)
    with reference.state_restored(methods["forward"].state, None):
        traced = runner(reference.copy_tensors(leaves))
    with reference.state_restored(methods["forward"].state, module):
        eager = reference.run_module(source, reference.copy_tensors(leaves))

    tolerance = agreement.tolerance_for(reference.dtypes_in(program), tolerance)
    for node, expected in runner.results.items():
        actual = tree_leaves(observed.get(node.name, []))
        if len(actual) == len(tree_leaves(expected)) and (
            found := agreement.difference(actual, expected, tolerance, "its result")
        ):
            scope, file, line = location_of(node)
            return Divergence(node.target.name(), scope, file, line, found)
    for stage, actual, expected in (("torch.export", traced, eager), ("optimisation", final, traced)):
        if found := agreement.difference(actual, expected, tolerance):
            return Divergence(stage, "", "", 0, found)
    return None
