"""Causal language models."""

import functools
import inspect
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.export import Dim

from modelrun._native import Error, Module
from modelrun.converter import reporting
from modelrun.converter.export import tracing
from modelrun.converter.export.written import WrittenMethod
from modelrun.converter.pretrained import caches, sampling, tokenization
from modelrun.converter.pretrained.plan import Calibration, Plan, require_same, size_limit
from modelrun.converter.pretrained.repository import Repository

# For a model whose positions are relative.
_DEFAULT_CONTEXT = 4096
_MIN_CONTEXT = 16
# Enough tokens for the covariance of a layer's inputs.
_CALIBRATION_TEXTS, _CALIBRATION_LENGTH, _CALIBRATION_BATCH = 64, 128, 8


class Decoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._accepted = set(inspect.signature(model.forward).parameters)

    def step(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, wanted: torch.Tensor, cache: list[torch.Tensor]
    ) -> torch.Tensor:
        """The logits after the new tokens that `wanted` indexes. The mask and the cache span the whole text."""
        new = new_positions(input_ids, attention_mask, cache)
        options = {"past_key_values": caches.over(cache, new), "use_cache": True}
        if "position_ids" in self._accepted:
            options["position_ids"] = _positions(attention_mask).index_select(1, new)
        if "logits_to_keep" in self._accepted:
            return self.model(input_ids, attention_mask=attention_mask, logits_to_keep=wanted, **options).logits
        return self.model(input_ids, attention_mask=attention_mask, **options).logits.index_select(1, wanted)

    def original_logits(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        options = {"position_ids": _positions(attention_mask)} if "position_ids" in self._accepted else {}
        return self.model(input_ids, attention_mask=attention_mask, use_cache=False, **options).logits


def _positions(mask: torch.Tensor) -> torch.Tensor:
    return (mask.cumsum(1) - 1).clamp_min(0)


def new_positions(tokens: torch.Tensor, mask: torch.Tensor, cache: Sequence[torch.Tensor]) -> torch.Tensor:
    """Where in the cache the tokens go. Export also learns here which sizes are one and the same."""
    for tensor in (mask, *cache):
        torch._check(tensor.shape[0] == tokens.shape[0])
    for tensor in cache:
        torch._check(tensor.shape[2] == mask.shape[1])
    return torch.arange(tokens.shape[1], device=tokens.device) + (mask.shape[1] - tokens.shape[1])


def choose_context(config: Any, asked: int | None) -> int:
    own = getattr(config, "max_target_positions", None) or getattr(config, "max_position_embeddings", None)
    if asked is not None and asked < _MIN_CONTEXT:
        raise Error(f"The context must be at least {_MIN_CONTEXT} tokens, not {asked}")
    if asked is not None and own is not None and asked > own:
        raise Error(f"The model was made for a context of {own} tokens, which is less than {asked}")
    return asked or own or _DEFAULT_CONTEXT


def sample_tokens(tokenizer: Any, rows: int, length: int) -> torch.Tensor:
    tokens = itertools.cycle(tokenizer(" ".join(tokenization.SAMPLE_TEXTS), add_special_tokens=False)["input_ids"])
    return torch.tensor(list(itertools.islice(tokens, rows * length))).view(rows, length)


def step_example(cache: caches.GrowingCache, tokens: torch.Tensor) -> tuple[tuple[Any, ...], list[Any]]:
    """Arguments whose sizes all differ, in which padding stands for the earlier tokens, and their dynamic sizes."""
    batch, count = tokens.shape
    mask = (torch.arange(count + 4) >= 4).repeat(batch, 1)
    rows = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}
    sizes = [rows, rows, {0: Dim.DYNAMIC}, [{0: Dim.DYNAMIC, 2: Dim.DYNAMIC}] * len(cache.shapes)]
    return (tokens, mask, torch.arange(2, count), cache.blank(batch, count + 4)), sizes


def trace_step(module: torch.nn.Module, cache: caches.GrowingCache, example: Any, sizes: Any) -> Any:
    source = tracing.trace(module, example, None, sizes, "step")
    # Its only writes are to the cache, through an operator that takes any strides.
    source.takes_any_layout = True
    context = min(size_limit(source, argument, 1, cache.context) for argument in (0, 1))
    if context < cache.context:
        reporting.warn(f"The model's code acts differently past {context} tokens, so that is the package's context")
    cache.context = context
    return source


def generation_methods(cache: caches.GrowingCache, settings: dict[str, Any]) -> dict[str, WrittenMethod]:
    return {
        "forward": cache.write_forward,
        "score": cache.write_score,
        "sample": functools.partial(sampling.write_sample, settings),
        "reset": cache.write_reset,
        "reorder": cache.write_reorder,
    }


def verify_pieces(call: Callable[[slice], Any], expected: torch.Tensor, ends: Sequence[int]) -> None:
    """Feeds a text in pieces, as far as `expected`, the logits that the original gives for all of it at once."""
    for start, end in itertools.pairwise([0, *(end for end in ends if end <= expected.shape[1])]):
        require_same(call(slice(start, end)), expected[:, end - 1], f"the prediction after {end} token(s)")


def _verify(decoder: Decoder, tokenizer: Any, context: int, loaded: Module) -> None:
    tokenization.verify(loaded, tokenizer)
    # Sizes of 1, which export takes on trust, and a cache that has to grow. Then padding.
    for padding, ends in (([0], [1, 2, 70, 71]), ([0, 3, 1], [5, 6, 7, 10])):
        tokens = sample_tokens(tokenizer, len(padding), min(ends[-1], context))
        mask = (torch.arange(tokens.shape[1]) >= torch.tensor(padding)[:, None]).long()
        _verify_text(loaded.clone(), tokens, mask, decoder.original_logits(tokens, mask), ends)


def _verify_text(module: Module, tokens: Any, mask: Any, expected: torch.Tensor, ends: Sequence[int]) -> None:
    verify_pieces(lambda piece: module(tokens[:, piece], mask[:, piece]), expected, ends)


def _own_texts(model: Any, tokenizer: Any, length: int) -> torch.Tensor:
    """What a model writes is like what it was trained on, in whatever language or field."""
    generator = torch.Generator().manual_seed(0)
    openings = tokenizer(tokenization.SAMPLE_TEXTS)["input_ids"]
    width = min(4, *map(len, openings))
    pieces = [torch.tensor([row[:width] for row in itertools.islice(itertools.cycle(openings), _CALIBRATION_TEXTS)])]
    cache = None
    for _ in range(length - width):
        output = model(pieces[-1], past_key_values=cache, use_cache=True)
        cache, totals = output.past_key_values, output.logits[:, -1].softmax(1).cumsum(1)
        draws = torch.rand(len(totals), 1, generator=generator) * totals[:, -1:]
        pieces.append(torch.searchsorted(totals, draws))
    return torch.cat(pieces, 1)


def prompt_call(cache: caches.GrowingCache, tokens: torch.Tensor) -> tuple[Any, ...]:
    """The arguments of `step` for the start of a text."""
    # The logits of every position would take gigabytes.
    wanted = torch.arange(tokens.shape[1] - 1, -1, -4)
    return tokens, torch.ones_like(tokens, dtype=torch.bool), wanted, cache.blank(*tokens.shape)


def _calibration(model: Any, tokenizer: Any, cache: caches.GrowingCache, texts: Sequence[str] | None) -> Calibration:
    if texts is None:
        batches = _own_texts(model, tokenizer, min(_CALIBRATION_LENGTH, cache.context)).split(_CALIBRATION_BATCH)
    else:
        length = min(_CALIBRATION_LENGTH * _CALIBRATION_BATCH, cache.context)
        rows = tokenizer(tokenization.read_texts(texts, by_line=False))["input_ids"]
        batches = [part for row in rows for part in torch.tensor([row]).split(length, 1)]
    return {"step": [prompt_call(cache, tokens) for tokens in batches if tokens.numel()]}


def plan(repository: Repository, context: int | None) -> Plan:
    return plan_for(repository.load_model("AutoModelForCausalLM"), tokenization.load(repository), context)


def plan_for(model: Any, tokenizer: Any, context: int | None) -> Plan:
    reporting.logger.info("converting")
    decoder, tokens = Decoder(model).eval(), sample_tokens(tokenizer, 2, 5)
    filled = caches.tensors_in(getattr(model(tokens, use_cache=True), "past_key_values", None))
    shapes = [(tensor.shape[1], tensor.shape[3]) for tensor in filled]
    cache = caches.GrowingCache(shapes, choose_context(model.config.get_text_config(), context))
    cache.register(decoder)
    source = trace_step(decoder, cache, *step_example(cache, tokens))
    generation = sampling.settings_of(model)
    return Plan(
        {"task": "text-generation", "context": cache.context, **tokenization.settings_of(tokenizer)},
        {"step": source},
        functools.partial(_verify, decoder, tokenizer, cache.context),
        functools.partial(_calibration, model, tokenizer, cache),
        generation_methods(cache, generation),
        {**tokenization.files_of(tokenizer), "generation_config.json": json.dumps(generation)},
    )
