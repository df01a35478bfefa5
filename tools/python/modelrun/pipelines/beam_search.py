"""Beam search, with the scores and the stopping rules that it has in transformers."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from modelrun._native import Module
from modelrun.pipelines import constraints
from modelrun.pipelines.base import run


def best_continuation(
    module: Module,
    prompt: Sequence[int],
    count: int,
    options: Mapping[str, Any],
    adjust: Callable[[Any, Sequence[int]], None] | None,
) -> list[int]:
    """At most `count` new tokens, without the one that ends the text. The module's cache must be empty."""
    width, ends = options["num_beams"], constraints.as_list(options.get("eos_token_id"))
    penalty, stopping = options.get("length_penalty", 1.0), options.get("early_stopping", False)
    beams: list[list[int]] = [[]]
    totals = np.zeros(1, np.float32)
    finished: list[tuple[float, list[int]]] = []
    tokens = np.array([prompt])
    for length in range(1, count + 1):
        scores = _log_softmax(run(module, "forward", tokens).astype(np.float32))
        for row, beam in zip(scores, beams, strict=True):
            constraints.constrain(options, row, [*prompt, *beam], length - 1, is_last=length == count)
            if adjust is not None:
                adjust(row, beam)
        if options.get("renormalize_logits"):
            scores = _log_softmax(scores)
        scores += totals[:, None]

        alive = []
        # Enough that `width` go on, even if every beam's likeliest tokens end it.
        for rank, (parent, token) in enumerate(_best(scores, width * max(2, 1 + len(ends)))):
            if token not in ends and length < count:
                alive.append((parent, token))
            elif rank < width:
                text = beams[parent] + ([] if token in ends else [token])
                finished.append((float(scores[parent, token]) / length**penalty, text))
        finished = sorted(finished, key=lambda entry: -entry[0])[:width]
        if not alive:
            break
        parents, chosen = np.array(alive[:width]).T.copy()
        totals = scores[parents, chosen]
        hoped_length = count if stopping == "never" and penalty > 0 else length
        if len(finished) == width and (stopping is True or totals[0] / hoped_length**penalty <= finished[-1][0]):
            break
        beams = [[*beams[parent], token] for parent, token in alive[:width]]
        run(module, "reorder", parents)
        tokens = chosen[:, None]
    return finished[0][1] if finished else []


def _log_softmax(logits: Any) -> Any:
    shifted = logits - logits.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def _best(scores: Any, count: int) -> list[tuple[int, int]]:
    """The rows and columns of the highest scores that are possible at all, from the highest down."""
    flat = scores.ravel()
    places = np.argpartition(-flat, min(count, flat.size) - 1)[:count]
    return [divmod(int(place), scores.shape[1]) for place in places[np.argsort(-flat[places])] if flat[place] > -np.inf]
