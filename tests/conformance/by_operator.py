"""Runs samples eagerly, and repeats in the runtime each operator call that it has a kernel for.

With no export to pay for, this reaches every dtype, and the inputs that PyTorch refuses.
"""

import re

import modelrun
import torch
from modelrun.converter.tensors import DTYPE_CODES, SharedStorages
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .entries import (
    copy_of,
    describe,
    has_defined_values,
    invalid_samples_of,
    reads_storage,
    samples_of,
    seed_pytorch,
    spread_out,
)
from .invariants import invariant
from .verdicts import Tally, Verdict, difference

_SEED = 7
# An error is a refusal only if it says that the runtime lacks something. Any other blames a valid call.
_STATES_A_LIMIT = re.compile(r"not supported|not implemented|is supported|does not support")
_REGISTERED = set(modelrun.operators())


def _can_hold(leaf):
    if isinstance(leaf, torch.Tensor):
        return leaf.layout == torch.strided and leaf.dtype in DTYPE_CODES and leaf.is_cpu
    if isinstance(leaf, torch.dtype):
        return leaf in DTYPE_CODES
    return not isinstance(leaf, torch.Generator)


def _is_deliberate(name, fault, args):
    # A kernel here takes any strides, since they need not be the ones that the program was written for.
    if fault.startswith("accepts") and re.search("stride|contiguous", fault):
        return True
    # The further results are for PyTorch's backward pass, and differ among its own code paths.
    if "embedding_bag" in name:
        return not fault.startswith("result 0")
    # PyTorch's are no more accurate in float64 than in float32.
    if re.match("aten::special_(airy|bessel)", name):
        return args[0].dtype == torch.float64 and "differ" in fault
    # PyTorch works out coordinates in half precision too. The runtime uses float32.
    if re.match("aten::(grid_sampler|fractional_max_pool)", name):
        return args[0].dtype in (torch.float16, torch.bfloat16) and "differ" in fault
    return False


class Shadow(TorchDispatchMode):
    def __init__(self, entry, tally):
        super().__init__()
        self._entry = entry
        self._tally = tally

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        # Inside a mode, PyTorch would ignore the marks with which it defers conjugation and negation.
        with (
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Negative, False),
        ):
            return self._run(operator, args, kwargs or {})

    def _is_repeated(self, operator, args, kwargs):
        return operator.name() in _REGISTERED and all(map(_can_hold, tree_leaves((args, kwargs))))

    def _run(self, operator, args, kwargs):
        if not self._is_repeated(operator, args, kwargs):
            if operator._can_decompose():
                with self:
                    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
            return operator(*args, **kwargs)

        ours = tree_map_only(torch.Tensor, copy_of, (args, kwargs))
        seed_pytorch(_SEED)
        modelrun.manual_seed(_SEED)
        try:
            held = SharedStorages().view_all(ours)
            actual, refusal = modelrun.call_op(operator.name(), *held[0], **held[1]), None
        except modelrun.Error as error:
            actual, refusal = None, error
        except Exception as error:
            self._note(f"cannot be called ({error!r})", operator, (args, kwargs))
            return operator(*args, **kwargs)
        try:
            expected = operator(*args, **kwargs)
        except Exception as error:
            self._note(None if refusal else f"accepts what PyTorch refuses ({error})", operator, (args, kwargs))
            raise
        if refusal and _STATES_A_LIMIT.search(str(refusal)):
            self._tally.add(Verdict.REFUSED, f"{operator.name()}: {refusal} on {describe((args, kwargs))}")
        elif refusal:
            self._note(f"fails on what PyTorch accepts ({refusal})", operator, (args, kwargs))
        else:
            values = has_defined_values(self._entry) and "empty" not in operator.name()
            try:
                name = operator.name().partition("::")[2]
                fault = difference(invariant(name, actual), invariant(name, expected), values=values)
            except Exception as error:
                fault = f"cannot be compared ({error!r})"
            self._note(fault, operator, (args, kwargs))
        return expected

    def _note(self, fault, operator, arguments):
        if fault and _is_deliberate(operator.name(), fault, arguments[0]):
            return
        if fault:
            self._tally.add(Verdict.WRONG, f"{operator.name()}: {fault} on {describe(arguments)}")
        else:
            self._tally.add(Verdict.RIGHT)


class _PassThrough(Shadow):
    def _is_repeated(self, operator, args, kwargs):
        return False


def _runs_under_a_mode(sample):
    """If not, an exception is PyTorch's own."""
    with _PassThrough(None, None):
        return sample.runs_eagerly()


def judge(entry, limit):
    tally = Tally()
    valid = [sample for dtype in DTYPE_CODES for sample in samples_of(entry, dtype, limit)]
    spread = [] if reads_storage(entry) else [sample.mapped(spread_out) for sample in valid]
    for sample in (*valid, *spread, *invalid_samples_of(entry)):
        tensors = [copy_of(tensor) for tensor in sample.tensors]
        # Inference mode hands over composite operators whole, as export does.
        with torch.inference_mode():
            try:
                with Shadow(entry, tally):
                    sample.run(tensors)
            except Exception as error:
                if _runs_under_a_mode(sample):
                    tally.add(Verdict.WRONG, f"the run stopped with {error!r} on {sample}")
    return tally
