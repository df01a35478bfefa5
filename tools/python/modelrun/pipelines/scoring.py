"""The pipelines that give an array: embeddings, and the scores of texts and images."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from modelrun._native import Error, Module
from modelrun.pipelines import media
from modelrun.pipelines.base import Pipeline, mask_of, padded, run
from modelrun.pipelines.text import Tokenizer, check_text

# Beyond these, a larger batch is no faster.
_BATCH_TOKENS = 2048
_BATCH_IMAGES = 8
# What a call costs beside its tokens, counted in tokens.
_CALL_COST = 24


def groups_by_length(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Indices, longest first. A group ends where its padding would cost more than another call."""
    group: list[int] = []
    padding = 0
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        width = lengths[group[0] if group else index]
        padding += width - lengths[index]
        if group and (padding > _CALL_COST or width * (len(group) + 1) > _BATCH_TOKENS):
            yield group
            group, padding = [], 0
        group.append(index)
    if group:
        yield group


class TextScorer(Pipeline):
    """A classifier or a reranker. Its scores are logits."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self._tokenizer = Tokenizer(module.metadata, self._settings["context"])

    def __call__(self, inputs: Any, /) -> Any:
        """A row for each text, or each pair of texts, in a list. One string gives its row alone."""
        if isinstance(inputs, str):
            return self._score([check_text(inputs)])[0]
        return self._score([_text_or_pair(each) for each in inputs])

    def _score(self, texts: Sequence[Any]) -> Any:
        if not texts:
            return self._score(["a"])[:0]
        encodings = self._tokenizer.backend.encode_batch_fast(texts)
        if cut := sum(bool(each.overflowing) for each in encodings):
            limit = self._settings["context"]
            warnings.warn(f"{cut} text(s) were cut to the model's context of {limit} tokens", stacklevel=3)
        lengths = list(map(len, encodings))
        if 0 in lengths:
            raise Error(f"Text {lengths.index(0)} has no tokens")
        alone = [[index] for index in range(len(texts))]
        groups = list(groups_by_length(lengths)) if self._settings["takes_batches"] else alone
        rows = np.concatenate([self._run([encodings[index] for index in group]) for group in groups])
        return rows[np.argsort(np.concatenate(groups))]

    def _run(self, encodings: Sequence[Any]) -> Any:
        tokens = [each.ids for each in encodings]
        types = [padded([each.type_ids for each in encodings], 0)] if self._settings["has_token_types"] else []
        return run(self.module, "forward", padded(tokens, self._settings["padding"]), mask_of(tokens), *types)


def _text_or_pair(item: Any) -> Any:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return tuple(map(check_text, item)) if is_pair else check_text(item)


class Embedder(TextScorer):
    def __call__(self, inputs: Any, /, prompt_name: str | None = None) -> Any:
        """`prompt_name` chooses among the prefixes that the model was trained with, such as "query"."""
        prompts, name = self._settings["prompts"], prompt_name or self._settings["default_prompt"]
        if name is not None and name not in prompts:
            raise Error(f"The model has no prompt called {name!r}, but {', '.join(map(repr, prompts)) or 'none'}")
        given = [inputs] if isinstance(inputs, str) else inputs
        texts = [((prompts.get(name) or "") + check_text(text)).strip() for text in given]
        rows = self._score([text.lower() for text in texts] if self._settings["lower_case"] else texts)
        return rows[0] if isinstance(inputs, str) else rows


class ImageScorer(Pipeline):
    def __call__(self, inputs: Any, /) -> Any:
        """A row of logits for each file, Pillow image or uint8 array in a list. One image gives its row alone."""
        if not isinstance(inputs, list | tuple) and getattr(inputs, "ndim", 0) != 4:
            return self([inputs])[0]
        if len(inputs) == 0:
            return self([np.zeros((1, 1, 3), np.uint8)])[:0]
        starts = range(0, len(inputs), _BATCH_IMAGES)
        return np.concatenate([self._run(inputs[start : start + _BATCH_IMAGES]) for start in starts])

    def _run(self, images: Sequence[Any]) -> Any:
        prepared = [run(self.module, "preprocess", media.read_image(image)) for image in images]
        batch = np.concatenate(prepared)
        return run(self.module, "forward", batch)
