"""Takes samples the way a model goes: torch.export, the converter, a package, and the optimised runtime."""

import contextlib
import io
import tempfile
from pathlib import Path

import modelrun
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from .entries import copy_of, has_defined_values, reads_storage, samples_of, seed_pytorch, spread_out
from .invariants import invariant
from .verdicts import Tally, Verdict, difference

DTYPES = [torch.float32, torch.int64, torch.bool]
_SEED = 7


class Calls(torch.nn.Module):
    """Many samples as one program, since an export costs far more than a node."""

    def __init__(self, samples):
        super().__init__()
        self.samples = samples

    def forward(self, operands):
        return [sample.run(tensors) for sample, tensors in zip(self.samples, operands, strict=True)]

    def operands(self, layout):
        """`layout` has a function for each sample, which copies its tensors."""
        return [list(map(prepare, sample.tensors)) for sample, prepare in zip(self.samples, layout, strict=True)]


def judge(entry, limit):
    tally = Tally()
    samples = [sample for dtype in DTYPES for sample in samples_of(entry, dtype, limit)]
    verdict = _verdict_on(samples)[0] if samples else Verdict.NOT_EXPORTABLE
    if verdict is Verdict.NOT_EXPORTABLE:
        traceable = [sample for sample in samples if _is_traceable(sample)]
        tally.add(verdict, count=len(samples) - len(traceable))
        if 0 < len(traceable) < len(samples):
            verdict = _verdict_on(traceable)[0]
        samples = traceable
    if verdict is Verdict.RIGHT:
        tally.add(verdict, count=len(samples))
        return tally
    for sample in samples:
        verdict, reason = _verdict_on([sample])
        tally.add(verdict, f"{reason} on {sample}" if verdict is Verdict.WRONG else reason)
    return tally


def _is_traceable(sample):
    """A quick trial of what export will do, so that one bad sample does not spoil a program of many."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), allow_non_fake_inputs=True)
    try:
        tensors = [mode.from_tensor(tensor, static_shapes=True) for tensor in sample.tensors]
        with mode:
            sample.run(tensors)
    except Exception:
        return False
    return True


def _seeded(function, operands):
    """The results, and the operands afterwards."""
    seed_pytorch(_SEED)
    modelrun.manual_seed(_SEED)
    return function(operands), operands


def _verdict_on(samples):
    calls = Calls(samples).eval()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "calls.pkg")
        try:
            # PyTorch prints the graph so far when it cannot trace.
            with contextlib.redirect_stderr(io.StringIO()):
                # The converter's own check would turn a wrong result into a refusal.
                modelrun.export(calls, (calls.operands([copy_of] * len(samples)),), path, check=False)
        except modelrun.Error as error:
            if str(error).startswith("torch.export cannot trace"):
                return Verdict.NOT_EXPORTABLE, None
            return Verdict.REFUSED, str(error)
        try:
            module = modelrun.load(path, threads=1)
        except modelrun.Error as error:
            return Verdict.WRONG, str(error)
        layouts = {"contiguous": [copy_of] * len(samples)}
        if not reads_storage(samples[0].entry):
            # PyTorch has no view of, or no kernel for, some strides. That is no reason to spare the other samples.
            layouts["strided"] = [spread_out if sample.runs_eagerly(spread_out) else copy_of for sample in samples]
        for name, layout in layouts.items():
            actual = _outcome(module, calls.operands(layout))
            if found := _difference(actual, _seeded(calls, calls.operands(layout)), calls):
                program = torch.export.export(calls, (calls.operands(layouts["contiguous"]),), strict=False)
                theirs = _outcome(program.module(), calls.operands(layout))
                if _fail_alike(actual, theirs) or not _difference(actual, theirs, calls):
                    return Verdict.NOT_EXPORTABLE, f"PyTorch's own run of the program differs in the same way: {found}"
                return Verdict.WRONG, f"{found}, with {name} inputs"
    return Verdict.RIGHT, None


def _outcome(function, operands):
    try:
        return _seeded(function, operands)
    except Exception as error:
        return error


def _fail_alike(*outcomes):
    """Export bounds the size of a broadcast masked_select() wrongly, and its program asserts that bound."""
    return all(isinstance(each, Exception) and "Runtime assertion failed" in str(each) for each in outcomes)


def _difference(actual, expected, calls):
    if isinstance(actual, Exception):
        return f"raised {actual}"
    if isinstance(expected, Exception):
        return "gave a result, where PyTorch raises"
    entry = calls.samples[0].entry
    actual, expected = (
        ([invariant(entry.name, each) for each in results], after) for results, after in (actual, expected)
    )
    return difference(actual, expected, values=has_defined_values(entry))
