"""What a conversion tells its user on the way."""

import inspect
import itertools
import logging
import warnings
from pathlib import Path

# A record at level INFO marks the start of each stage, in this order.
STAGES = ("reading", "converting", "writing", "checking")
logger = logging.getLogger("modelrun.converter")


def warn(message: str) -> None:
    """Warns at the caller's line, however deep in this package the cause was found."""
    package = Path(__file__).parents[1]
    inside = itertools.takewhile(lambda frame: Path(frame.filename).is_relative_to(package), inspect.stack(context=0))
    warnings.warn(message, stacklevel=len(list(inside)) + 1)
