"""Operators that a package names and the runtime lacks."""

from pathlib import Path
from typing import NamedTuple

from modelrun._native import Package
from modelrun.converter import reporting


class MissingOperator(NamedTuple):
    name: str
    reason: str
    file: str
    line: int
    scope: str

    @property
    def is_custom(self) -> bool:
        """Whether a plug-in could supply it."""
        return not self.name.startswith(("aten::", "prim::", "modelrun::", "quantized::", "prepacked::", "mkldnn::"))

    def __str__(self) -> str:
        place = f" at {self.file}:{self.line}" if self.file else ""
        scope = f" in '{self.scope}'" if self.scope else ""
        return f"{self.name}{place}{scope}" + (f": {self.reason}" if self.reason else "")


def warn_of_missing_gradients(path: Path) -> None:
    """For a package that can be loaded."""
    if lines := "".join(f"\n  {MissingOperator(*entry)}" for entry in Package.read(path).missing_gradients()):
        reporting.warn(f"The model differentiates, and fails if a gradient reaches an operator that has none:{lines}")
