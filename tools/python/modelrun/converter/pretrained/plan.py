"""What each task makes of a repository."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from modelrun._native import Error, Module
from modelrun.converter.check import agreement
from modelrun.converter.export.source import Source
from modelrun.converter.export.written import WrittenMethod

# For each exported method, the arguments of some typical calls.
Calibration = dict[str, list[tuple[Any, ...]]]


@dataclasses.dataclass
class Plan:
    # What modelrun.pipeline() must know, and first of all the "task".
    settings: dict[str, Any]
    sources: dict[str, Source]
    # Raises unless the package gives what the original does.
    verify: Callable[[Module], None]
    # Takes the user's inputs for the pipeline, or None to make some up if that can be done well.
    calibrate: Callable[[Sequence[Any] | None], Calibration]
    written: dict[str, WrittenMethod] = dataclasses.field(default_factory=dict)
    files: dict[str, str] = dataclasses.field(default_factory=dict)


def labels_file(names: Mapping[int, str]) -> dict[str, str]:
    return {"labels": json.dumps([str(names[index]) for index in range(len(names))], ensure_ascii=False)}


def require_same(actual: Any, expected: Any, name: str, tolerance: float = agreement.tolerance_for(set())) -> None:
    if found := agreement.difference(actual, expected, tolerance, name):
        raise Error(f"The package does not match the original: {found}")


def size_limit(source: Source, argument: int, dim: int, limit: int) -> int:
    """`limit`, or less if the model's code took a branch that holds only for smaller sizes."""
    name = source.program.graph_signature.user_inputs[argument]
    size = next(node for node in source.program.graph.nodes if node.name == name).meta["val"].shape[dim]
    upper = size.node.shape_env.bound_sympy(size.node.expr).upper
    return min(limit, int(upper)) if upper.is_Integer else limit
