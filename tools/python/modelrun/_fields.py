"""The class of the dicts with string keys that models return."""

from typing import Any


class Fields(dict[str, Any]):
    """A dict whose items are attributes too, as those of a Hugging Face output or a dataclass are."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self or name.startswith("__"):
            raise AttributeError(f"the result has no field '{name}'; its fields are: {', '.join(map(str, self))}")
        return self[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(key for key in self if isinstance(key, str))]
