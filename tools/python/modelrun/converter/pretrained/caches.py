"""A key-value cache that grows.

torch.export fixes the sizes of buffers, so the exported method, `step`, is handed its cache as arguments, and writes
their last positions. The methods around it are written here as graphs. They keep the cache in buffers, and replace
those with larger ones as the text grows.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer

from modelrun._native import Error
from modelrun.converter.export.written import MethodWriter
from modelrun.converter.graph_text import Variable

# Booleans, [batch, tokens so far], which are false for padding. The cache is valid for as many positions.
_SEEN = "seen"
# A capacity is a multiple of this.
_GRANULE = 64


class _Layer(DynamicLayer):
    """Keys and values that have room for the new tokens already. A sliding window is left to the mask."""

    def __init__(self, keys: torch.Tensor, values: torch.Tensor, new_positions: torch.Tensor | None) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, True
        self._new_positions = new_positions

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_args: Any, **_kwargs: Any) -> Any:
        self.keys.index_copy_(2, self._new_positions, keys)
        self.values.index_copy_(2, self._new_positions, values)
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self.keys.shape[2] - (0 if self._new_positions is None else self._new_positions.shape[0])

    def get_mask_sizes(self, *_: Any) -> tuple[Any, int]:
        return self.keys.shape[2], 0


def over(tensors: Sequence[torch.Tensor], new_positions: torch.Tensor | None = None) -> Any:
    """A cache for transformers, from each layer's keys and values in turn."""
    cache = transformers.DynamicCache()
    cache.layers = [_Layer(*pair, new_positions) for pair in zip(tensors[::2], tensors[1::2], strict=True)]
    return cache


def tensors_in(cache: Any) -> list[torch.Tensor]:
    """The reverse, for a cache that a model has filled."""
    layers = getattr(cache, "layers", None)
    if not layers or any(type(layer) not in (DynamicLayer, DynamicSlidingWindowLayer) for layer in layers):
        raise Error("The model remembers more than its attention's keys and values, as recurrent and hybrid ones do")
    return [tensor for layer in layers if layer.is_initialized for tensor in (layer.keys, layer.values)]


@dataclasses.dataclass
class GrowingCache:
    # The heads and the depth of each tensor.
    shapes: list[tuple[int, int]]
    context: int
    # The ranks of what an encoder leaves for `step`.
    memory_ranks: Sequence[int] = ()

    def register(self, module: torch.nn.Module) -> None:
        module.register_buffer(_SEEN, torch.zeros(0, 0, dtype=torch.bool))
        for index, (heads, depth) in enumerate(self.shapes):
            module.register_buffer(f"cache_{index}", torch.zeros(0, heads, 0, depth))
        for index, rank in enumerate(self.memory_ranks):
            module.register_buffer(f"memory_{index}", torch.zeros([0] * rank))

    def blank(self, batch: int, length: int) -> list[torch.Tensor]:
        return [torch.zeros(batch, heads, length, depth) for heads, depth in self.shapes]

    def write_reset(self, method: MethodWriter) -> None:
        """Forgets the text, and frees its cache. What an encoder has read stays."""
        method.set(_SEEN, method.tensor("new_zeros", method.get(_SEEN), [0, 0]))
        self._allocate(method, 0, 0)

    def write_reorder(self, method: MethodWriter) -> None:
        """The batch becomes these of its texts, which may repeat."""
        rows = method.tensor_argument("rows", "int64", ["batch"])
        caches = [f"cache_{index}" for index in range(len(self.shapes))]
        for name in (_SEEN, *caches, *(f"memory_{index}" for index in range(len(self.memory_ranks)))):
            method.set(name, method.tensor("index_select", method.get(name), 0, rows))

    def write_remember(self, method: MethodWriter, memory: Variable) -> None:
        parts = method.graph.node("prim::ListUnpack", [memory], ["Tensor"] * len(self.memory_ranks))
        for index, part in enumerate(parts):
            method.set(f"memory_{index}", method.tensor("contiguous", part))
        self.write_reset(method)

    def write_forward(self, method: MethodWriter) -> Variable:
        """The logits of the token that follows, [batch, vocabulary]."""
        return method.tensor("select.int", self._advance(method, only_last=True), 1, 0)

    def write_score(self, method: MethodWriter) -> Variable:
        """The logits after each of the tokens, [batch, tokens, vocabulary]."""
        return self._advance(method, only_last=False)

    def _advance(self, method: MethodWriter, only_last: bool) -> Variable:
        tensor, number, require = method.tensor, method.number, method.graph.require
        tokens = method.tensor_argument("input_ids", "int64", ["batch", "tokens"])
        is_real = (
            tensor("ones_like", tokens, torch.bool) if self.memory_ranks else write_mask(method, tokens, only_last)
        )
        seen = method.get(_SEEN)
        batch, count, past = method.size(tokens, 0), method.size(tokens, 1), method.size(seen, 1)
        is_first, total = number("eq", past, 0), number("add", past, count)

        require(
            number("le", total, self.context),
            f"The text would have {{}} tokens, which is past the context of {self.context}",
            total,
        )
        require(
            number("or", is_first, number("eq", method.size(seen, 0), batch)),
            "The cache holds {} text(s), and input_ids has {}: call reset() to start others",
            method.size(seen, 0),
            batch,
        )
        memory = [method.get(f"memory_{index}") for index in range(len(self.memory_ranks))]
        if memory:
            encoded = method.size(memory[0], 0)
            require(number("eq", encoded, batch), "encode() has read {} input(s), and input_ids has {}", encoded, batch)

        mask = method.choose(is_first, lambda: is_real, lambda: tensor("cat", [seen, is_real], 1))
        self._reserve(method, is_first, batch, total)
        cache = [tensor("narrow", method.get(f"cache_{index}"), 2, 0, total) for index in range(len(self.shapes))]
        wanted = tensor("arange.start", number("sub", count, 1) if only_last else 0, count)
        logits = method.call_method("step", "Tensor", tokens, mask, wanted, cache, *([memory] if memory else []))
        method.set(_SEEN, mask)
        return logits

    def _reserve(self, method: MethodWriter, is_first: Variable, batch: Variable, total: Variable) -> None:
        """Growing by half keeps the copying to a constant cost for each token."""
        number = method.number
        granules = number("add", number("floordiv", number("mul", total, 3), 2 * _GRANULE), 1)
        capacity = number("min", number("mul", granules, _GRANULE), self.context)
        with method.when(is_first):
            self._allocate(method, batch, capacity)
        present = method.size(method.get("cache_0"), 2)
        with method.when(number("gt", total, present)):
            padding = [0, 0, 0, number("sub", capacity, present)]
            for name in (f"cache_{index}" for index in range(len(self.shapes))):
                method.set(name, method.tensor("constant_pad_nd", method.get(name), padding))

    def _allocate(self, method: MethodWriter, batch: Any, capacity: Any) -> None:
        for index, (heads, depth) in enumerate(self.shapes):
            name = f"cache_{index}"
            method.set(name, method.tensor("new_zeros", method.get(name), [batch, heads, capacity, depth]))


def write_mask(method: MethodWriter, tokens: Variable, ends_with_a_token: bool = False) -> Variable:
    """Declares an optional `attention_mask` for `tokens`, and gives it as booleans."""
    optional, graph = method.argument("Tensor?", "attention_mask", None), method.graph

    def given() -> Variable:
        mask = method.tensor("ne.Scalar", graph.call("prim::unchecked_cast", [optional], "Tensor"), 0)
        is_alike = graph.call("aten::is_same_size", [mask, tokens], "bool")
        graph.require(is_alike, "attention_mask must have the shape of input_ids, and cover the new tokens alone")
        if ends_with_a_token:
            ends = method.tensor("all", method.tensor("select.int", mask, 1, -1))
            graph.require(graph.call("aten::Bool", [ends], "bool"), "A text ends with padding: pad on the left")
        return mask

    is_absent = graph.call("aten::__is__", [optional, None], "bool")
    return method.choose(is_absent, lambda: method.tensor("ones_like", tokens, torch.bool), given)
