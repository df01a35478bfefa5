"""A failed conversion leaves no file behind, and changes none."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from modelrun._native import Error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only if nothing goes wrong."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise Error(f"Cannot write '{path}': it is not a regular file")
    try:
        folder = tempfile.TemporaryDirectory(prefix=".modelrun-", dir=target.parent)
    except OSError as error:
        raise Error(f"Cannot write '{path}': {error.strerror}") from None
    with folder:
        draft = Path(folder.name, target.name)
        yield draft
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
