"""What a conversion tells its user on the way."""

import contextlib
import inspect
import itertools
import logging
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

# A record at level INFO marks the start of each stage, in this order.
STAGES = ("reading", "converting", "writing", "checking", "quantizing")
ERASE_LINE = "\r\x1b[K"
logger = logging.getLogger("modelrun.converter")


def warn(message: str) -> None:
    """Warns at the caller's line, however deep in this package the cause was found."""
    package = Path(__file__).parents[1]
    inside = itertools.takewhile(lambda frame: Path(frame.filename).is_relative_to(package), inspect.stack(context=0))
    warnings.warn(message, stacklevel=len(list(inside)) + 1)


def inform(message: str) -> None:
    """Prints a figure that the user asked for, over any progress bar."""
    erase_progress()
    print(message)


@contextlib.contextmanager
def logs_hidden(level: int) -> Iterator[None]:
    """An attempt that fails is no news to the user, though PyTorch logs it."""
    before = logging.root.manager.disable
    logging.disable(max(level, before))
    try:
        yield
    finally:
        logging.disable(before)


def shows_progress() -> bool:
    return sys.stderr.isatty()


def erase_progress() -> None:
    if logger.handlers and shows_progress():
        print(ERASE_LINE, end="", file=sys.stderr, flush=True)
