import argparse
import logging
import os
import random
import sys
import warnings
from pathlib import Path

import torch

from . import by_operator, gradients, report, through_export
from .entries import ENTRIES
from .isolation import judge_each
from .verdicts import Verdict

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="python -m tests.conformance",
        description="Checks the runtime against PyTorch's OpInfo database. A run of all entries through export "
        "rewrites docs/operators.md. Exits with 1 if anything is wrong.",
    )
    parser.add_argument("entries", nargs="*", metavar="ENTRY", help="such as nn.functional.conv2d; all by default")
    parser.add_argument("--choose", type=int, metavar="N", help="take a seeded choice of N entries")
    parser.add_argument("--samples", type=int, default=24, metavar="N", help="the most for each entry and dtype")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)), metavar="N")
    parser.add_argument("--reasons", type=int, default=3, metavar="N", help="the most to print for each verdict")
    parser.add_argument(
        "--by-operator", action="store_true", help="call the operators directly: every dtype, and invalid inputs too"
    )
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.entries if name not in ENTRIES]:
        parser.error(f"no such entry: {', '.join(unknown)}")
    return arguments


def main():
    arguments = parse_arguments()
    names = arguments.entries or sorted(ENTRIES)
    if arguments.choose:
        names = random.Random(0).sample(names, arguments.choose)
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    method = by_operator if arguments.by_operator else through_export
    # The first call imports much that the workers can then share.
    method.judge(ENTRIES["abs"], 1)

    tallies = {}
    for name, tally in judge_each(
        lambda name: method.judge(ENTRIES[name], arguments.samples), names, arguments.processes
    ):
        tallies[name] = tally
        for verdict in Verdict:
            for reason in list(dict.fromkeys(tally.reasons.get(verdict, [])))[: arguments.reasons]:
                print(f"{verdict.name} {name}: {' '.join(reason.split())}", flush=True)
    print(report.summary(tallies))
    if method is through_export and len(names) == len(ENTRIES):
        PAGE.write_text(report.page(tallies, arguments.samples, gradients.section_of(PAGE.read_text())))
    return int(any(tally.verdict is Verdict.WRONG for tally in tallies.values()))


sys.exit(main())
