"""Checks a converted method against PyTorch."""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from modelrun._native import Error, Module
from modelrun.converter import nesting, reporting
from modelrun.converter.check import agreement, reference
from modelrun.converter.export.exported import ConvertedMethod, Source

_ADVICE = (
    "modelrun.compare() finds the first operator that differs, and check=False (--no-check) keeps the package anyway"
)


def _on_cpu(value: Any) -> Any:
    return tree_map_only(torch.Tensor, torch.Tensor.cpu, reference.copy_tensors(value))


def _noting_randomness(run: Callable[[], Any]) -> tuple[Any, bool]:
    before = torch.get_rng_state()
    return run(), not torch.equal(before, torch.get_rng_state())


class MethodCheck:
    def __init__(
        self, loaded: Module, name: str, source: Source, converted: ConvertedMethod, examples: Sequence[Any]
    ) -> None:
        self.loaded = loaded
        self._examples = examples
        self._name = name
        self._source = source
        self._converted = converted
        self._tolerance = agreement.tolerance_for(reference.dtypes_in(source.program))

    def verify(self) -> None:
        """Raises unless the package agrees with PyTorch on the example inputs."""
        module, leaves = self.loaded.clone(), self._examples
        with self._state_restored():
            try:
                expected = self._run_pytorch(leaves)
            except Exception as error:
                raise Error(f"PyTorch fails on the example inputs of '{self._name}': {error}") from error
            if found := self._difference(self._run(module, leaves), expected):
                raise Error(f"'{self._name}' does not match PyTorch on the example inputs: {found}. {_ADVICE}")
            if self._source.module is None:
                return
            try:
                expected = self._run_pytorch(leaves)
            except Exception:
                # The first call may have filled a cache.
                return
            if found := self._difference(self._run(module, leaves), expected):
                raise Error(
                    f"'{self._name}' matches PyTorch on the first call, but on the second {found}. torch.export keeps "
                    "only the state that is in tensors: hold it in buffers, or script the module"
                )

    def least_safe_sizes(self) -> dict[str, int]:
        """Export assumes, without a record, that no dynamic size is 0 or 1. Finds where that matters."""
        if self._source.module is None:
            return {}
        minimums = {}
        for index, symbol in enumerate(self._converted.inputs.symbols):
            for size in (1, 0):
                if symbol.minimum <= size and not self._is_safe(self._resized(index, size)):
                    minimums[symbol.name] = size + 1
                    break
        for name in (name for name, minimum in minimums.items() if minimum > 1):
            reporting.warn(f"The model acts differently when {name} is 1, so the package will refuse that size")
        return minimums

    def result_of(self, module: Module, **options: Any) -> Any:
        """What a package gives for the example inputs."""
        return self._run(module, self._examples, **options)[0]

    def _run(self, module: Module, leaves: Sequence[Any], **options: Any) -> tuple[Any, list[Any]]:
        """The package's result, and its inputs afterwards."""
        leaves = _on_cpu(list(leaves))
        arguments = self._converted.inputs.arguments
        keywords = {each.name: nesting.fill(each.spec, iter(leaves[each.first_leaf :])) for each in arguments}
        return module.run_method(self._name, (), keywords, **options), list(leaves)

    def _state_restored(self) -> Any:
        return reference.state_restored(self._converted.state, self._source.submodules().values())

    def _run_pytorch(self, leaves: Sequence[Any]) -> tuple[Any, list[Any]] | None:
        """Like _run(), but None if the values are not to be compared, being random or uninitialised."""
        leaves = reference.copy_tensors(list(leaves))
        program, module = self._source.program, self._source.module
        result, is_random = _noting_randomness(
            lambda: (
                reference.ProgramRunner(program)(leaves)
                if module is None
                else reference.run_module(module, program, leaves)
            )
        )
        is_uninitialised = any(
            "empty" in str(node.target) and node.op == "call_function"
            for node in program.graph.output_node().all_input_nodes
        )
        return None if is_random or is_uninitialised else (result, list(leaves))

    def _difference(self, actual: tuple[Any, list[Any]], expected: tuple[Any, list[Any]] | None) -> str | None:
        if expected is None:
            return None
        found = agreement.difference(actual[0], expected[0], self._tolerance)
        for leaf, got, wanted in zip(self._converted.inputs.leaves, actual[1], expected[1], strict=True):
            found = found or agreement.difference(got, wanted, self._tolerance, f"the argument {leaf.label}")
        return found

    def _resized(self, symbol: int, value: int) -> list[Any]:
        resized = list(self._examples)
        for index, leaf in enumerate(self._converted.inputs.leaves):
            for dim, rule in enumerate(leaf.sizes):
                if rule.symbol == symbol and isinstance(resized[index], torch.Tensor):
                    resized[index] = resized[index][
                        (slice(None),) * dim + (slice(max(rule.scale * value + rule.offset, 0)),)
                    ]
                elif rule.symbol == symbol:
                    resized[index] = rule.scale * value + rule.offset
        return resized

    def _is_safe(self, leaves: Sequence[Any]) -> bool:
        """Whether the package gives PyTorch's answer or an error."""
        try:
            actual = self._run(self.loaded.clone(), leaves, timeout=60)
        except Error:
            return True
        with self._state_restored(), warnings.catch_warnings(action="ignore"):
            try:
                expected = self._run_pytorch(leaves)
            except Exception:
                return False
        return self._difference(actual, expected) is None


def verify_scripted(loaded: Module, scripted: torch.jit.ScriptModule, args: Sequence[Any]) -> None:
    with torch.random.fork_rng(devices=[]):
        expected, is_random = _noting_randomness(lambda: copy.deepcopy(scripted)(*reference.copy_tensors(args)))
    actual = loaded.run_method("forward", _on_cpu(tuple(args)))
    tolerance = agreement.tolerance_for({parameter.dtype for parameter in scripted.parameters()})
    if not is_random and (found := agreement.difference(actual, expected, tolerance)):
        raise Error(f"'forward' does not match PyTorch on the example inputs: {found}")
