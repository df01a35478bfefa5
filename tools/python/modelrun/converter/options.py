"""What every conversion may be asked for."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from modelrun._native import Error

# Each way to quantize, and the format of a layer that is too sensitive for it.
WIDER_FORMATS = {"int8": "float", "int4": "int8", "w8a8": "w16a16"}


@dataclasses.dataclass(frozen=True)
class Options:
    check: bool
    metadata: Mapping[str, str | bytes] | None
    quantize: str | None
    # Batches for `forward`, or lists of them by the method's name.
    calibration: Any = None
    max_error: float | None = None

    def __post_init__(self) -> None:
        if self.quantize is None and (self.calibration is not None or self.max_error is not None):
            raise Error("calibration and max_error are for quantizing: say how with quantize")
        if self.quantize not in (None, *WIDER_FORMATS):
            raise Error(f"Cannot quantize to {self.quantize!r}: the choices are {', '.join(map(repr, WIDER_FORMATS))}")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise Error(f"max_error must be a positive share of the results' size, such as 0.02, not {self.max_error}")
