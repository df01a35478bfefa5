"""The class of the dicts with string keys that models return."""

import contextlib
import sys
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


def make() -> Fields:
    # PyTorch's tree_map() goes by exact types, and would take this one for a leaf.
    trees = sys.modules.get("torch.utils._pytree")
    if trees is not None and hasattr(trees, "tree_map") and Fields not in trees.SUPPORTED_NODES:
        node = trees.SUPPORTED_NODES[dict]
        with contextlib.suppress(ValueError):  # Another thread has just done it.
            trees.register_pytree_node(
                Fields, node.flatten_fn, node.unflatten_fn, flatten_with_keys_fn=node.flatten_with_keys_fn
            )
    return Fields()
