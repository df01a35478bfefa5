"""Python classes for the named tuples that models return."""

import collections
import functools
import keyword
from collections.abc import Iterable
from typing import Any


@functools.lru_cache(maxsize=1024)
def _class_for(qualified_name: str, fields: tuple[str, ...]) -> Any:
    name = qualified_name.rpartition(".")[2]
    if not name.isidentifier() or keyword.iskeyword(name):
        name = "NamedTuple"
    made: Any = collections.namedtuple(name, fields, rename=True)  # type: ignore[misc]
    # The class cannot be imported by name, which is how pickle would otherwise find it.
    made.__reduce__ = lambda self: (make, (qualified_name, fields, tuple(self)))  # type: ignore[method-assign,arg-type]
    return made


def make(qualified_name: str, fields: tuple[str, ...], items: Iterable[Any]) -> tuple[Any, ...]:
    return _class_for(qualified_name, fields)(*items)
