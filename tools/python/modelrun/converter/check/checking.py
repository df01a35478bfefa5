"""Checks a converted method against PyTorch."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO, Any

import torch
from torch.utils._pytree import tree_map_only

from modelrun._native import Error, Module
from modelrun.converter import nesting, reporting
from modelrun.converter.check import agreement, hidden_state, probes, reference
from modelrun.converter.export import tracing
from modelrun.converter.export.exported import ConvertedMethod
from modelrun.converter.export.inputs import describe_sizes
from modelrun.converter.export.source import Source

_ADVICE = (
    "modelrun.compare() finds the first operator that differs, and check=False (--no-check) keeps the package anyway"
)


_STATE_ADVICE = (
    "torch.export follows only buffers: keep the state in one, with register_buffer(), or pass it in and return it"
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
        """Raises unless the package agrees with PyTorch on the example inputs, and on others like them."""
        module = self.loaded.clone()
        with self._state_restored():
            try:
                expected = self._run_pytorch(self._examples)
            except Exception as error:
                raise Error(f"PyTorch fails on the example inputs of '{self._name}': {error}") from error
        if found := self._difference(self._run(module, self._examples), expected):
            raise Error(f"'{self._name}' does not match PyTorch on the example inputs: {found}. {self._advice()}")
        self._verify_attributes()
        self._verify_further_calls()

    def unsafe_sizes(self) -> list[dict[str, int]]:
        """Export assumes, without a record, that no dynamic size is 0 or 1. Finds where that matters."""
        if self._source.module is None:
            return []
        symbols = self._converted.inputs.symbols
        unsafe: list[dict[int, int]] = []

        def is_refused(sizes: dict[int, int]) -> bool:
            return any(
                all(index in sizes and sizes[index] <= value for index, value in each.items())
                if len(each) == 1
                else each.items() <= sizes.items()
                for each in unsafe
            )

        for sizes in probes.small_sizes(symbols):
            # A tensor with no elements has no values to be lucky with.
            inputs = self._probes if 0 not in sizes.values() else self._probes[:1]
            if not is_refused(sizes) and not all(self._is_safe(self._resized(each, sizes)) for each in inputs):
                unsafe.append(sizes)
        named = [{symbols[index].name: value for index, value in sizes.items()} for sizes in unsafe]
        for found in (sizes for sizes in named if 0 not in sizes.values()):
            reporting.warn(f"The model acts differently when {describe_sizes(found)}, so the package will refuse that")
        return named

    @functools.cached_property
    def _probes(self) -> list[list[Any]]:
        """Two sets of inputs that PyTorch takes, as far from degenerate as could be found."""

        def first_accepted(seed: int) -> list[Any]:
            for integers in (True, False):
                leaves = probes.varied(self._examples, seed, integers)
                with contextlib.suppress(Exception), self._state_restored(), warnings.catch_warnings(action="ignore"):
                    self._run_pytorch(leaves)
                    return leaves
            return list(self._examples)

        return [first_accepted(seed) for seed in range(2)]

    def _verify_attributes(self) -> None:
        module, program = self._source.module, self._source.program
        if module is None:
            return
        try:
            path = hidden_state.find(module, program, self._run_pytorch, self._state_restored, self._probes)
        except Exception:
            # PyTorch takes no second call, as when the first has filled a cache.
            return
        if path is not None:
            raise Error(
                f"'{self._name}' keeps state in {path}, so it would go wrong on the second call. {_STATE_ADVICE}"
            )

    def _verify_further_calls(self) -> None:
        is_lucky = probes.is_degenerate(self._examples)
        if self._source.module is None and not is_lucky:
            return
        module, differences = self.loaded.clone(), []
        with self._state_restored(), warnings.catch_warnings(action="ignore"):
            for leaves in self._probes:
                try:
                    expected, actual = self._run_pytorch(leaves), self._run(module, leaves)
                except Exception:
                    return
                differences.append(self._difference(actual, expected))
        # One set of values may sit on the edge of a comparison or a sort, where rounding decides.
        first, second = differences
        if first and not self._is_safe(self._probes[0], trusts_program=not (is_lucky and second)):
            raise Error(
                f"'{self._name}' matches PyTorch on the example inputs, but with other values {first}. {_ADVICE}"
            )
        if second and not first and self._source.module is not None and self._is_safe(self._probes[1], False):
            raise Error(
                f"'{self._name}' matches PyTorch on the first call, but on the second {second}. {_STATE_ADVICE}"
            )

    def _advice(self) -> str:
        if self._source.module is None or not self._is_safe(self._examples, trusts_program=False):
            return _ADVICE
        return (
            "PyTorch's transformer layers give another answer in inference than otherwise. To convert the other, call "
            "torch.backends.mha.set_fastpath_enabled(False) first"
        )

    def example_keywords(self) -> dict[str, Any]:
        return self._keywords(self._examples)

    def result_of(self, module: Module, **options: Any) -> Any:
        """What a package gives for the example inputs."""
        return self._run(module, self._examples, **options)[0]

    def _run(self, module: Module, leaves: Sequence[Any], **options: Any) -> tuple[Any, list[Any]]:
        """The package's result, and its inputs afterwards."""
        leaves = _on_cpu(list(leaves))
        return module.run_method(self._name, (), self._keywords(leaves), **options), list(leaves)

    def _keywords(self, leaves: Sequence[Any]) -> dict[str, Any]:
        arguments = self._converted.inputs.arguments
        return {each.name: nesting.fill(each.spec, iter(leaves[each.first_leaf :])) for each in arguments}

    def _state_restored(self) -> Any:
        return reference.state_restored(self._converted.state, self._source.module)

    def _run_pytorch(self, leaves: Sequence[Any], as_exported: bool = False) -> tuple[Any, list[Any]] | None:
        """Like _run(), but None if the values are not to be compared, being random or uninitialised."""
        leaves = reference.copy_tensors(list(leaves))
        program, module = self._source.program, self._source.module
        result, is_random = _noting_randomness(
            lambda: (
                reference.ProgramRunner(program)(leaves)
                if module is None or as_exported
                else reference.run_module(self._source, leaves)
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

    def _resized(self, leaves: Sequence[Any], sizes: dict[int, int]) -> list[Any]:
        resized = list(leaves)
        for index, leaf in enumerate(self._converted.inputs.leaves):
            for dim, rule in enumerate(leaf.sizes):
                if rule.symbol not in sizes:
                    continue
                size, whole = rule.scale * sizes[rule.symbol] + rule.offset, resized[index]
                is_tensor = isinstance(whole, torch.Tensor)
                resized[index] = whole[(slice(None),) * dim + (slice(max(size, 0)),)] if is_tensor else size
        return resized

    def _is_safe(self, leaves: Sequence[Any], trusts_program: bool = True) -> bool:
        """Whether a first call gives an error, or an answer that PyTorch gives with or without its fast paths.

        With `trusts_program`, it is enough that the exported program does, when PyTorch runs it. That has eager's
        rounding, which the values of a probe may magnify.
        """
        try:
            actual = self._run(self.loaded.clone(), leaves, timeout=60)
        except Error:
            return True

        def attempt(as_exported: bool = False) -> Any:
            with self._state_restored(), warnings.catch_warnings(action="ignore"), contextlib.suppress(Exception):
                return [self._run_pytorch(leaves, as_exported)]
            return []

        if any(self._difference(actual, expected) is None for expected in attempt()):
            return True
        with reference.without_fast_paths():
            eager = attempt()
        candidates = [actual, *(attempt(as_exported=True) if trusts_program and eager else [])]
        return any(
            each is None or self._difference(each, expected) is None for each in candidates for expected in eager
        )


def verify_scripted(loaded: Module, file: Path | IO[bytes], example_inputs: Any, eval: bool) -> None:
    if not hasattr(torch.jit, "load"):
        raise Error(f"torch {torch.__version__} cannot run TorchScript to compare with: leave out example_inputs")
    scripted = torch.jit.load(file, map_location="cpu")
    if eval:
        scripted.eval()
    args = tracing.as_arguments(example_inputs)
    with torch.random.fork_rng(devices=[]):
        expected, is_random = _noting_randomness(lambda: scripted(*reference.copy_tensors(args)))
    actual = loaded.run_method("forward", _on_cpu(tuple(args)))
    tolerance = agreement.tolerance_for({parameter.dtype for parameter in scripted.parameters()})
    if not is_random and (found := agreement.difference(actual, expected, tolerance)):
        raise Error(f"'forward' does not match PyTorch on the example inputs: {found}")
