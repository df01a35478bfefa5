"""The generation settings that look at the text so far, with the meanings that they have in transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def as_list(tokens: int | Sequence[int] | None) -> list[int]:
    return [] if tokens is None else [tokens] if isinstance(tokens, int) else list(tokens)


def force(logits: Any, tokens: Sequence[int]) -> None:
    logits[:] = -np.inf
    logits[list(tokens)] = 0


def constrain(settings: Mapping[str, Any], logits: Any, text: Sequence[int], new: int, is_last: bool) -> None:
    """Changes one row of logits in place. The last `new` tokens of `text` were generated."""
    ends = as_list(settings.get("eos_token_id"))
    if (penalty := settings.get("repetition_penalty", 1)) != 1:
        seen = logits[text]
        logits[text] = np.where(seen < 0, seen * penalty, seen / penalty)

    banned = list(settings.get("suppress_tokens", ()))
    if 0 < (size := settings.get("no_repeat_ngram_size", 0)) <= len(text):
        grams = np.lib.stride_tricks.sliding_window_view(np.array(text), size)
        banned += grams[(grams[:, :-1] == grams[-1, 1:]).all(1), -1].tolist()
    for *start, last in settings.get("bad_words_ids", ()):
        if (start or last not in ends) and list(text[len(text) - len(start) :]) == start:
            banned.append(last)
    if new < settings.get("min_new_tokens", settings.get("min_length", 0) - (len(text) - new)):
        banned += ends
    opens = "forced_bos_token_id" in settings and len(text) - new == 1
    if new == int(opens):
        banned += settings.get("begin_suppress_tokens", ())
    logits[[token for token in banned if token < len(logits)]] = -np.inf

    if opens and new == 0:
        force(logits, [settings["forced_bos_token_id"]])
    if is_last and "forced_eos_token_id" in settings:
        force(logits, as_list(settings["forced_eos_token_id"]))
