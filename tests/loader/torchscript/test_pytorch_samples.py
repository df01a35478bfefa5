"""PyTorch's own samples of its operators, traced, and of its layers, scripted, and then read from a file."""

import collections
import re

import modelrun
import pytest
import torch
from conformance.entries import ENTRIES, copy_of, has_defined_values, samples_of, seed_pytorch
from conformance.invariants import invariant
from conformance.verdicts import difference
from scripting import reloaded, saved
from torch.testing._internal.common_modules import module_db
from torch.utils._pytree import tree_map_only

pytestmark = pytest.mark.filterwarnings("ignore")

_REFUSAL = re.compile(r"not registered|not supported|is for training")


def compare(program, arguments, values=True, name=""):
    """Returns "right", "refused", "not for PyTorch", or how the runtime goes wrong."""

    def call(module, seed):
        seed(1)
        return module(*tree_map_only(torch.Tensor, copy_of, arguments))

    try:
        with torch.no_grad(), torch.jit.optimized_execution(False):
            program = program()
            expected = call(reloaded(program), seed_pytorch)
    except Exception:
        return "not for PyTorch"
    try:
        actual = call(modelrun.load(saved(program)).eval(), modelrun.manual_seed)
    except modelrun.Error as error:
        return "refused" if _REFUSAL.search(str(error)) else str(error)
    return difference(invariant(name, actual), invariant(name, expected), values=values) or "right"


def assert_right_or_refused(outcomes, least_right):
    assert [
        (name, outcome) for name, outcome in outcomes if outcome not in ("right", "refused", "not for PyTorch")
    ] == []
    counts = collections.Counter(outcome for _, outcome in outcomes)
    assert counts["right"] >= least_right * (counts["right"] + counts["refused"]) > 0


def test_traced_operators():
    outcomes = []
    for name, entry in ENTRIES.items():
        # Only a view's own elements reach the runtime, and these samples read others of its storage.
        if name == "as_strided.partial_views":
            continue
        for sample in samples_of(entry, torch.float32, 2)[:2]:

            def trace(sample=sample):
                inputs = tuple(map(copy_of, sample.tensors))
                return torch.jit.trace(lambda *tensors: sample.run(tensors), inputs, check_trace=False, strict=False)

            outcomes.append((name, compare(trace, sample.tensors, has_defined_values(entry), entry.name)))
    assert_right_or_refused(outcomes, 0.97)


def test_scripted_layers():
    outcomes = []
    for layer in module_db:
        seed_pytorch(0)
        samples = layer.module_inputs_func(layer, "cpu", torch.float32, requires_grad=False, training=False)
        for sample in samples[:: max(len(samples) // 2, 1)]:
            if sample.forward_input is None or sample.forward_input.kwargs:
                continue

            def script(made=sample.constructor_input, layer=layer):
                return torch.jit.script(layer.module_cls(*made.args, **made.kwargs).eval())

            outcomes.append((layer.name, compare(script, sample.forward_input.args)))
    assert_right_or_refused(outcomes, 0.97)
