"""Operators that a package names and the runtime lacks."""

from typing import NamedTuple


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
