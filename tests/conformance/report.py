"""Writes docs/operators.md."""

import collections
import re
import textwrap

import modelrun
import torch

from .verdicts import Verdict

_LABELS = {
    Verdict.RIGHT: "right",
    Verdict.REFUSED: "refused",
    Verdict.WRONG: "wrong",
    Verdict.NOT_EXPORTABLE: "not exportable by PyTorch",
}

_PAGE = """\
# Operators

`make conformance` writes this page. `modelrun ops` lists every operator with its schema.

## Conformance

These are the results on OpInfo, the database of operator tests in PyTorch {version}, without its `sparse`, `signal`,
`masked` and `jiterator` families and its private names. Each sample is exported, converted, loaded and run,
and compared with eager PyTorch.

{summary}

- An entry is right only if all of its exportable samples are. A crash, or an error at run time, counts as wrong.
  Refused means that the converter stopped and named what it lacks.
- Each entry runs in float32, int64 and bool where PyTorch does, on a seeded choice of at most {limit} samples for each,
  and on up to two more with an empty batch. Every sample runs again on non-contiguous inputs, if PyTorch takes them.
  The two multi-class margin losses and `pixel_unshuffle` get no empty batch, since PyTorch returns uninitialised memory
  or a wrong shape.
- Dtypes, sizes and integers must be equal. A float32 element must be within 1e-4 of its value plus 1e-5 of its tensor's
  largest, taken as 1 to 100. Random operators must draw PyTorch's numbers from the same seed.
- PyTorch leaves the signs of singular vectors and eigenvectors, and the order of `eig`'s values, to its solver. Ours
  may choose otherwise, so these are compared by the matrix that they give back, and by their norms.
- A sample whose exported program gives the package's answer, and not eager's, when PyTorch itself runs it counts as not
  exportable.

| command | what it runs |
| --- | --- |
| `python -m tests.conformance` | everything, and rewrites this page |
| `python -m tests.conformance topk sort --samples 100` | the named entries |
| `python -m tests.conformance --by-operator` | the kernels directly, in every dtype and on OpInfo's invalid inputs |

### Entries that are not right

| entry | verdict | samples right | cause |
| --- | --- | --- | --- |
{faults}

### Entries that PyTorch cannot export

{unexportable}

{gradients}## Built-in operators

There are {overload_count} overloads of these names. The converter expresses an exported operator that is not here in
terms of those that are, through PyTorch's decompositions.

{registered}
"""


def summary(tallies):
    entries = collections.Counter(tally.verdict for tally in tallies.values())
    samples = sum((tally.counts for tally in tallies.values()), collections.Counter())
    judged = max(entries.total() - entries[Verdict.NOT_EXPORTABLE], 1)
    lines = ["| verdict | entries | share of exportable | samples |", "| --- | --- | --- | --- |"]
    for verdict, label in _LABELS.items():
        share = "" if verdict is Verdict.NOT_EXPORTABLE else f"{entries[verdict] / judged:.1%}"
        lines.append(f"| {label} | {entries[verdict]} | {share} | {samples[verdict]} |")
    return "\n".join(lines)


def _listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)), 120, break_on_hyphens=False)


def _causes_in(reason):
    if "unsupported operator" in reason:
        return [f"no `{name}`" for name in re.findall(r"^  (\w+::\w+)", reason, re.MULTILINE)]
    # The converter's own words, without the place and the advice.
    cause = re.sub(r"^Cannot convert .*?\. (?=[A-Zm])", "", " ".join(reason.split())).partition(": ")[0]
    return [cause[0].lower() + cause[1:]]


def _fault_row(name, tally):
    causes = sorted({cause for reason in tally.reasons.get(tally.verdict, []) for cause in _causes_in(reason)})
    judged = tally.counts.total() - tally.counts[Verdict.NOT_EXPORTABLE]
    return f"| `{name}` | {_LABELS[tally.verdict]} | {tally.counts[Verdict.RIGHT]} of {judged} | {'; '.join(causes)} |"


def page(tallies, limit, gradients):
    by_namespace = collections.defaultdict(set)
    for full_name in modelrun.operators():
        namespace, _, name = full_name.partition("::")
        by_namespace[namespace].add(name.partition(".")[0])
    return _PAGE.format(
        version=torch.__version__,
        limit=limit,
        gradients=gradients,
        summary=summary(tallies),
        faults="\n".join(
            _fault_row(name, tally) for name, tally in sorted(tallies.items()) if tally.verdict > Verdict.RIGHT
        ),
        unexportable=_listed(name for name, tally in tallies.items() if tally.verdict is Verdict.NOT_EXPORTABLE),
        overload_count=len(modelrun.operators()),
        registered="\n\n".join(f"### {space}\n\n{_listed(names)}" for space, names in sorted(by_namespace.items())),
    )
