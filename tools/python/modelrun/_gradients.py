"""Switching the recording of gradients off."""

import contextlib
from collections.abc import Iterator

from modelrun._native import exchange_grad_mode


@contextlib.contextmanager
def no_grad() -> Iterator[None]:
    """As `torch.no_grad()`: calls on this thread record nothing."""
    was_enabled = exchange_grad_mode(False)
    try:
        yield
    finally:
        exchange_grad_mode(was_enabled)
