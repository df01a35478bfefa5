"""The containers around a method's tensors. A package has only tuples, named tuples, lists and dicts."""

import collections
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, Literal

from torch.utils._pytree import SUPPORTED_NODES, TreeSpec, is_structseq_class

from modelrun.converter.graph_text import GraphText, Variable, common_type, quote, type_of


@dataclasses.dataclass
class Container:
    kind: Literal["tuple", "list", "dict"]
    children: list[TreeSpec]
    # What selects each child: its key in a dict, and otherwise its index.
    keys: list[Any]
    # Of a named tuple.
    name: str = ""
    fields: tuple[str, ...] = ()

    @staticmethod
    def of(spec: TreeSpec) -> "Container":
        children = list(spec.children())
        indices = list(range(len(children)))
        if spec.type is collections.namedtuple:
            return Container("tuple", children, indices, spec.context.__name__, spec.context._fields)
        if is_structseq_class(spec.type):
            return Container("tuple", children, indices, spec.type.__name__, spec.type.__match_args__)
        if issubclass(spec.type, list | collections.deque):
            return Container("list", children, indices)
        keys = spec.context
        if spec.type is collections.defaultdict:
            keys = keys[1]
        elif isinstance(keys, list) and len(keys) == 2 and all(isinstance(names, list) for names in keys):
            # A dataclass lists the fields that hold something, and then those that are None.
            keys = keys[0]
        is_keyed = isinstance(keys, list | tuple) and len(keys) == len(children)
        if is_keyed and (issubclass(spec.type, Mapping) or all(isinstance(key, str) for key in keys)):
            return Container("dict", children, list(keys))
        return Container("tuple", children, indices)

    def item_type(self, types: list[str]) -> str:
        """What indexing a list or dict gives."""
        return common_type(types) if types else "Tensor"

    def type_text(self, types: list[str]) -> str:
        """Given the type of each child."""
        if self.kind == "list":
            return f"{self.item_type(types)}[]"
        if self.kind == "dict":
            return f"Dict({common_type([type_of(key) for key in self.keys] or ['str'])}, {self.item_type(types)})"
        if not self.fields:
            return f"({', '.join(types)})"
        members = ", ".join(f"{quote(field)} : {type_}" for field, type_ in zip(self.fields, types, strict=True))
        return f"{quote(self.name)}({members})"


def construct(graph: GraphText, spec: TreeSpec, leaves: Iterator[Any]) -> Variable | Any:
    """Emits the containers of `spec` around the next of `leaves`."""
    if spec.is_leaf():
        return next(leaves)
    container = Container.of(spec)
    items = [construct(graph, child, leaves) for child in container.children]
    type_ = container.type_text([type_of(item) for item in items])
    if container.kind == "dict":
        items = [part for entry in zip(container.keys, items, strict=True) for part in entry]
    return graph.call(f"prim::{container.kind.capitalize()}Construct", items, type_)


def fill(spec: TreeSpec, leaves: Iterator[Any]) -> Any:
    """The Python value that a package takes for `spec`, around the next of `leaves`."""
    if spec.is_leaf():
        return next(leaves)
    container = Container.of(spec)
    items = [fill(child, leaves) for child in container.children]
    if container.kind == "dict":
        return dict(zip(container.keys, items, strict=True))
    return items if container.kind == "list" else tuple(items)


def simplify_result(value: Any) -> Any:
    """Rewrites the results that torch.export cannot flatten: dataclasses, and the caches of Hugging Face's models."""
    if isinstance(value, Mapping):
        return {key: simplify_result(item) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(simplify_result, value))
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return type(value)(*map(simplify_result, value))
    if type(value) in SUPPORTED_NODES:
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: simplify_result(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if any(base.__module__ == "transformers.cache_utils" for base in type(value).__mro__):
        if hasattr(value, "self_attention_cache"):
            return {
                name: simplify_result(getattr(value, name))
                for name in ("self_attention_cache", "cross_attention_cache")
            }
        return tuple((getattr(layer, "keys", None), getattr(layer, "values", None)) for layer in value.layers)
    return value
