"""TorchScript's types and constants in the text syntax of graphs and schemas."""

from collections.abc import Iterator
from typing import Any

import torch

from modelrun.converter import graph_text
from modelrun.converter.graph_text import quote

# PyTorch's stubs describe too little of its compiler's classes to check against.
JitType = Any

_SIMPLE_TYPES = graph_text.SIMPLE_TYPES | {"GeneratorType": "Generator", "AnyListType": "list", "AnyTupleType": "tuple"}


def literal(value: Any) -> str | None:
    """None if the value cannot be written out: a tensor, an object, or a container of them."""
    if graph_text.is_literal(value):
        return graph_text.literal(value)
    if isinstance(value, torch.device):
        return f"torch.device({quote(str(value))})"
    if isinstance(value, dict):
        pairs = [(literal(key), literal(item)) for key, item in value.items()]
        return "{" + ", ".join(f"{key}: {item}" for key, item in pairs) + "}" if all(map(all, pairs)) else None
    if isinstance(value, list | tuple):
        items = [literal(item) for item in value]
        inside = ", ".join(map(str, items))
        return None if None in items else f"[{inside}]" if isinstance(value, list) else f"({inside})"
    return None


def is_native_class(class_type: JitType) -> bool:
    """Whether the class is written in C++, as the packed weights of quantized layers are."""
    return bool(class_type.annotation_str.startswith("__torch__.torch.classes."))


def field_names(tuple_type: JitType) -> list[str]:
    """Empty for a plain tuple. PyTorch tells them only in the type's text: `NamedTuple(a : int, b : Tensor)`."""
    text = tuple_type.str()
    if not text.startswith("NamedTuple("):
        return []
    names = []
    rest = text.removeprefix("NamedTuple(")
    for element in tuple_type.elements():
        name, _, rest = rest.partition(" : ")
        names.append(name)
        rest = rest[len(element.str()) + len(", ") :]
    return names


class TypeNames:
    """Spells types, and remembers every class that they mention."""

    def __init__(self) -> None:
        self._namesakes: dict[str, list[JitType]] = {}

    def classes(self) -> Iterator[JitType]:
        for namesakes in list(self._namesakes.values()):
            yield from namesakes

    def class_name(self, jit_type: JitType) -> str:
        """Unique, although a loaded module's classes can have the same names as those of a module around it."""
        name: str = jit_type.annotation_str
        namesakes = self._namesakes.setdefault(name, [])
        if jit_type not in namesakes:
            namesakes.append(jit_type)
        index = namesakes.index(jit_type)
        return f"{name}#{index}" if index else name

    def text(self, jit_type: JitType) -> str:
        kind = jit_type.kind()
        if kind in ("ClassType", "EnumType"):
            return quote(self.class_name(jit_type))
        if kind == "OptionalType":
            return self.text(jit_type.getElementType()) + "?"
        if kind == "ListType":
            return self.text(jit_type.getElementType()) + "[]"
        if kind == "FutureType":
            # Forked work runs at once, so a future is its value.
            return self.text(jit_type.getElementType())
        if kind not in ("TupleType", "DictType", "UnionType"):
            return _SIMPLE_TYPES.get(kind, "Any")
        parts = [self.text(part) for part in jit_type.containedTypes()]
        if kind != "TupleType":
            return f"{kind.removesuffix('Type')}({', '.join(parts)})"
        if names := field_names(jit_type):
            fields = ", ".join(f"{quote(name)} : {part}" for name, part in zip(names, parts, strict=True))
            return f"{quote(jit_type.annotation_str)}({fields})"
        return f"({', '.join(parts)})"
