"""The rows of the final table, and how a worker hands them over."""

import contextlib
import json
import traceback
from collections.abc import Iterator
from typing import NamedTuple

_MARK = "row: "


class Row(NamedTuple):
    name: str
    # passed, FAILED or skipped. For a speed: met, missed, or measured where there is no target.
    result: str
    detail: str = ""


def verdict(holds: bool) -> str:
    return "passed" if holds else "FAILED"


def report(row: Row) -> None:
    """At once, so that a later crash does not lose it."""
    print(f"\n{_MARK}{json.dumps(row)}", flush=True)


@contextlib.contextmanager
def failure_reported(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        report(Row(name, "FAILED", f"{type(error).__name__}: {error}"))


def reported_in(log: str) -> list[Row]:
    return [Row(*json.loads(line.removeprefix(_MARK))) for line in log.splitlines() if line.startswith(_MARK)]


def table(rows: list[Row]) -> str:
    width = max(len(row.name) for row in rows)
    return "\n".join(
        f"{name:{width}}  {result:8}  {' '.join(detail.split())[:130]}".rstrip()
        for name, result, detail in [Row("check", "result", "detail"), *rows]
    )
