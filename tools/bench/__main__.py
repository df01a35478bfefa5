"""Times modelrun beside its peers, after checking each one's outputs against eager PyTorch's, and prints a table."""

import argparse
import dataclasses
import json
import os
import shutil
import sys
from contextlib import redirect_stdout
from pathlib import Path
from statistics import geometric_mean

from tools.bench import chart
from tools.bench.cache import prepare
from tools.bench.measure import MEASURES, Result, RuntimeFailed, Settings
from tools.bench.rows import all_rows
from tools.bench.runtimes import RUNTIMES
from tools.bench.workload import Row


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.bench", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["headline", "peers"], help="names of rows or groups; see --list")
    parser.add_argument("--list", action="store_true", help="print the rows and their groups")
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, help="instead of each row's own")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=8, help="how many turns each runtime gets")
    parser.add_argument("--seconds", type=float, default=0.25, help="the length of a turn")
    parser.add_argument(
        "--cache",
        type=Path,
        default=os.environ.get("MODELRUN_BENCH_CACHE", "build/bench"),
        help="where exported models are kept (default: $MODELRUN_BENCH_CACHE, or build/bench)",
    )
    parser.add_argument("--convert-again", action="store_true", help="discard modelrun's cached packages")
    parser.add_argument("--prepare-only", action="store_true", help="export the models, and time nothing")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    parser.add_argument("--chart", type=Path, help="also draw the ratios in this .svg or .png file")
    arguments = parser.parse_args()
    if min(arguments.threads, arguments.rounds) < 1:
        parser.error("--threads and --rounds must be at least 1")
    arguments.known = all_rows(arguments.list or any(name.startswith("recipe") for name in arguments.rows))
    known = {name for row in arguments.known for name in (row.name, row.group)}
    if unknown := sorted(set(arguments.rows) - known):
        parser.error(f"no row or group is called {', '.join(unknown)}; see --list")
    return arguments


def table_line(cells: list[str]) -> str:
    return f"| {cells[0]:<26} | " + " | ".join(f"{cell:>12}" for cell in cells[1:-1]) + f" | {cells[-1]} |"


def result_line(row: Row, result: Result, columns: list[str]) -> str:
    values = [f"{result.values[name]:.4g} {result.unit}" if name in result.values else "" for name in columns]
    return table_line([row.name, *values, f"{result.ratio:.2f}x" if result.ratio else "", result.note])


def main() -> int:
    arguments = parse_arguments()
    if arguments.list:
        print("\n".join(f"{row.name:<30} {row.group}" for row in arguments.known))
        return 0
    os.environ.update(CI="true", ORT_DISABLE_TELEMETRY="1")  # The first turns OpenVINO's telemetry off.
    rows = [row for row in arguments.known if row.name in arguments.rows or row.group in arguments.rows]
    runtimes = {row.name: arguments.runtimes or [row.ours, *row.rivals, *row.also] for row in rows}

    if arguments.convert_again:
        for row in rows:
            for folder in (arguments.cache / row.workload.name).glob("modelrun*"):
                shutil.rmtree(folder)
    with redirect_stdout(sys.stderr):
        folders = {row.name: prepare(row.workload, runtimes[row.name], arguments.cache) for row in rows}
    if arguments.prepare_only:
        return 0

    columns = [name for name in RUNTIMES if any(name in chosen for chosen in runtimes.values())]
    print(table_line(["row", *(RUNTIMES[name].title for name in columns), "ratio", "note"]))
    print(table_line(["---", *["---:"] * (len(columns) + 1), "---"]), flush=True)
    results: dict[str, Result] = {}
    for row in rows:
        settings = Settings(row.threads or arguments.threads, arguments.rounds, arguments.seconds)
        try:
            results[row.name] = MEASURES[row.measure](row, runtimes[row.name], folders[row.name], settings)
        except RuntimeFailed as failure:
            results[row.name] = Result({}, "", None, str(failure))
        print(result_line(row, results[row.name], columns), flush=True)

    print("\nA ratio is the best rival's median over modelrun's.")
    for group in ("headline", "high", "w8a8"):
        ratios = [ratio for row in rows if row.group == group and (ratio := results[row.name].ratio)]
        if len(ratios) > 1:
            print(f"Geometric mean of {len(ratios)} {group} rows: {geometric_mean(ratios):.2f}x")
    if arguments.json:
        arguments.json.write_text(json.dumps({name: dataclasses.asdict(r) for name, r in results.items()}, indent=1))
    if arguments.chart:
        chart.draw({name: result.ratio for name, result in results.items() if result.ratio}, arguments.chart)
    return 0 if all(result.values for result in results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
