"""Checks first and second derivatives on OpInfo's samples: `python -m tests.conformance.gradients`.

Each sample runs eagerly, while every operator call is repeated in the runtime on tensors that require gradients.
"""

import argparse
import collections
import os
import random
import re
import sys
import warnings
from pathlib import Path

import modelrun
import numpy as np
import torch
from modelrun.converter.tensors import DTYPE_CODES, SharedStorages, to_torch
from torch._decomp import decomposition_table
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from .entries import copy_of, database, has_defined_values, reads_storage, samples_of, seed_pytorch, spread_out
from .isolation import judge_each
from .verdicts import Tally, Verdict, difference

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
# PyTorch's own gradient of as_strided_scatter disagrees with finite differences, and chalf makes a dtype that we lack.
_OUT_OF_SCOPE = re.compile(r"(sparse|signal|masked)\.|jiterator|(.*\.)?_|as_strided_scatter|chalf")
# PyTorch's backward ends the process.
_FATAL_WHEN_EMPTY = {"native_batch_norm", "nn.functional.pdist"}
ENTRIES = {
    entry.full_name: entry
    for entry in database.op_db
    if entry.supports_autograd and not _OUT_OF_SCOPE.match(entry.name)
}
_COLUMNS = {"real": torch.float64, "complex": torch.complex128}
_ORDERS = ("gradient", "second derivative")
_SEED = 7
_REGISTERED = set(modelrun.operators())
_STATES_A_LIMIT = re.compile(r"has no gradient|has no second derivative|cannot differentiate|not implemented")

_SECTION = """\
## Gradients

`python -m tests.conformance.gradients` writes this section. It takes the OpInfo entries that PyTorch differentiates,
with the `linalg` and `special` families and without `as_strided_scatter`, whose gradient in PyTorch disagrees with
finite differences, and compares [gradients](gradients.md) for random seeds with PyTorch's, to 1e-7.
It takes at most {limit} samples of an entry in float64, and as many in complex128, every second one non-contiguous.
A sample counts if the runtime's forward gives PyTorch's result, which a decomposition with other signs does not, and if
PyTorch's derivative exists and, for a second one, is finite. Refused means an error that names what is missing.

{summary}

| entry | numbers | what | verdict | samples right |
| --- | --- | --- | --- | --- |
{faults}

"""


class _NoForward(Exception):
    pass


class Mirror(TorchDispatchMode):
    """Keeps the runtime's counterpart of each tensor that depends on the inputs."""

    def __init__(self):
        super().__init__()
        # Each entry holds PyTorch's tensor too, so that its id stays taken.
        self._counterparts = {}

    def pair(self, tensor, counterpart):
        self._counterparts[id(tensor)] = (tensor, counterpart)

    def counterpart(self, tensor):
        if id(tensor) in self._counterparts:
            return self._counterparts[id(tensor)][1]
        return SharedStorages().view(copy_of(tensor))

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        with (
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Conjugate, False),
            torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.Negative, False),
        ):
            return self._run(operator, args, kwargs or {})

    def _run(self, operator, args, kwargs):
        leaves = tree_leaves((args, kwargs))
        if not any(id(leaf) in self._counterparts for leaf in leaves):
            return operator(*args, **kwargs)
        if operator.name() not in _REGISTERED:
            with self:
                if operator._can_decompose():
                    return operator._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
                if operator in decomposition_table:
                    return decomposition_table[operator](*args, **kwargs)
            raise _NoForward(operator.name())
        if any(isinstance(leaf, torch.dtype) and leaf not in DTYPE_CODES for leaf in leaves):
            raise _NoForward("dtype")
        ours = tree_map_only(torch.Tensor, self.counterpart, (args, kwargs))
        actual = modelrun.call_op(operator.name(), *ours[0], **ours[1])
        expected = operator(*args, **kwargs)
        for tensor, counterpart in zip(tree_leaves(expected), tree_leaves(actual), strict=False):
            if isinstance(tensor, torch.Tensor) and getattr(counterpart, "requires_grad", False):
                self.pair(tensor, counterpart)
        return expected


def _run(sample, tensors):
    seed_pytorch(_SEED)
    modelrun.manual_seed(_SEED)
    return [leaf for leaf in tree_leaves(sample.run(tensors)) if isinstance(leaf, torch.Tensor)]


def _leaf(tensor):
    return SharedStorages().view(copy_of(tensor)).requires_grad_()


def _derivatives(grad, outputs, inputs, seeds, **options):
    """None for an input that the outputs do not depend on."""
    live = [index for index, output in enumerate(outputs) if getattr(output, "requires_grad", False)]
    if not live:
        return [None] * len(inputs)
    return grad([outputs[i] for i in live], inputs, [seeds[i] for i in live], allow_unused=True, **options)


def _values(gradients, inputs):
    def value(gradient):
        gradient = to_torch(np.array(gradient) if isinstance(gradient, modelrun.Tensor) else gradient)
        return gradient.detach().resolve_conj().resolve_neg()

    return [torch.zeros_like(x) if each is None else value(each) for each, x in zip(gradients, inputs, strict=True)]


def _judge_sample(sample, marked):
    """Yields a verdict and a reason for each order of derivative that PyTorch has."""
    theirs = [copy_of(tensor) for tensor in sample.tensors]
    inputs = [theirs[index].requires_grad_() for index in marked]
    try:
        results = _run(sample, theirs)
        live = [index for index, result in enumerate(results) if result.requires_grad]
        seeds = [torch.randn_like(results[index].detach()).requires_grad_() for index in live]
        first = torch.autograd.grad([results[i] for i in live], inputs, seeds, allow_unused=True, create_graph=True)
        # Some of PyTorch's kernels give another gradient when it is to be differentiated again.
        plain = torch.autograd.grad([results[i] for i in live], inputs, seeds, allow_unused=True, retain_graph=True)
    except Exception:
        return

    mirror = Mirror()
    ours = [_leaf(tensor) for tensor in (*inputs, *seeds)]
    with torch.inference_mode():
        tensors = [copy_of(tensor) for tensor in sample.tensors]
        for index, leaf in zip(marked, ours, strict=False):
            mirror.pair(tensors[index], leaf)
        try:
            with mirror:
                mirrored = _run(sample, tensors)
        except modelrun.Error as error:
            if "differentiate" in str(error) or "in-place" in str(error):
                yield Verdict.REFUSED, str(error)
            return
        except Exception:
            return
        outputs = [mirror.counterpart(mirrored[index]) for index in live]
    # A factorisation may choose other signs, and then has other derivatives.
    if difference(_values(outputs, seeds), _values([results[index] for index in live], seeds)):
        return

    def compared(compute, expected, like):
        try:
            actual = compute()
        except modelrun.Error as error:
            return None, (Verdict.REFUSED if _STATES_A_LIMIT.search(str(error)) else Verdict.WRONG, str(error))
        fault = difference(_values(actual, like), _values(expected, like))
        return actual, (Verdict.WRONG if fault else Verdict.RIGHT, fault)

    count = len(inputs)
    gradients, verdict = compared(
        lambda: _derivatives(modelrun.grad, outputs, ours[:count], ours[count:], create_graph=True), plain, inputs
    )
    yield verdict
    directions = [torch.randn_like(x.detach()) for x in inputs]
    try:
        second = _derivatives(torch.autograd.grad, first, [*inputs, *seeds], directions)
    except Exception:
        return
    # What is not finite, at a kink or a pole, depends on how the formula is written, as does rounding in float32.
    is_exact = all(tensor.dtype.to_real() != torch.float32 for tensor in sample.tensors)
    if is_exact and gradients is not None and all(each is None or each.isfinite().all() for each in second):
        yield compared(lambda: _derivatives(modelrun.grad, gradients, ours, directions), second, [*inputs, *seeds])[1]


def judge(entry, limit):
    tallies = collections.defaultdict(Tally)
    for numbers, dtype in _COLUMNS.items():
        if dtype not in entry.supported_backward_dtypes("cpu") or not has_defined_values(entry):
            continue
        for index, sample in enumerate(samples_of(entry, dtype, limit, requires_grad=True)):
            if any(tensor.layout != torch.strided for tensor in sample.tensors):
                continue
            if entry.name in _FATAL_WHEN_EMPTY and sample.tensors[0].numel() == 0:
                continue
            marked = [place for place, tensor in enumerate(sample.tensors) if tensor.requires_grad]
            sample = sample.mapped(spread_out if index % 2 and not reads_storage(entry) else copy_of)
            for order, (verdict, reason) in zip(_ORDERS, _judge_sample(sample, marked), strict=False):
                tallies[order, numbers].add(verdict, reason and f"{reason} on {sample}")
    return dict(tallies)


def _merged(tallies, order):
    return max((tally.verdict for key, tally in tallies.items() if key[0] == order), default=None)


def summary(results):
    lines = [f"| entries | {' | '.join(_ORDERS)} |", "| --- | --- | --- |"]
    counts = [
        collections.Counter(filter(None, (_merged(each, order) for each in results.values()))) for order in _ORDERS
    ]
    for verdict in (Verdict.RIGHT, Verdict.REFUSED, Verdict.WRONG):
        cells = [f"{each[verdict]} ({each[verdict] / max(each.total(), 1):.1%})" for each in counts]
        lines.append(f"| {verdict.name.lower()} | {' | '.join(cells)} |")
    return "\n".join(lines)


def section_of(page):
    """The text that this module wrote, which the rest of the page is written around."""
    found = re.search(r"^## Gradients\n.*?(?=^## )", page, re.MULTILINE | re.DOTALL)
    return found[0] if found else ""


def _write_section(results, limit):
    faults = [
        f"| `{name}` | {numbers} | {order} | {tally.verdict.name.lower()} "
        f"| {tally.counts[Verdict.RIGHT]} of {tally.counts.total()} |"
        for name, tallies in sorted(results.items())
        for (order, numbers), tally in sorted(tallies.items())
        if tally.verdict > Verdict.RIGHT
    ]
    page = PAGE.read_text()
    section = _SECTION.format(limit=limit, summary=summary(results), faults="\n".join(faults))
    PAGE.write_text(
        page.replace(section_of(page), "").replace("## Built-in operators", f"{section}## Built-in operators")
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance.gradients", description=__doc__)
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="all by default, which rewrites docs/operators.md")
    parser.add_argument("--choose", type=int, metavar="N", help="take a seeded choice of N entries")
    parser.add_argument("--samples", type=int, default=8, metavar="N", help="the most for each entry and dtype")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.entries if name not in ENTRIES]:
        parser.error(f"no such entry: {', '.join(unknown)}")
    names = arguments.entries or sorted(ENTRIES)
    if arguments.choose:
        names = random.Random(0).sample(names, arguments.choose)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)

    results = {}
    for name, tallies in judge_each(lambda name: judge(ENTRIES[name], arguments.samples), names, arguments.processes):
        # A crash comes back as one tally.
        results[name] = {(_ORDERS[0], "real"): tallies} if isinstance(tallies, Tally) else tallies
        for (order, numbers), tally in results[name].items():
            for reason in tally.reasons.get(tally.verdict, [])[:1]:
                print(f"{tally.verdict.name} {name}, {numbers} {order}: {' '.join(reason.split())}", flush=True)
    print(summary(results))
    if len(names) == len(ENTRIES):
        _write_section(results, arguments.samples)
    return int(any(_merged(each, order) is Verdict.WRONG for each in results.values() for order in _ORDERS))


if __name__ == "__main__":
    sys.exit(main())
