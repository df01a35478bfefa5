"""A repository's tokenizer and chat template, as the pipeline reads them."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from modelrun._native import Error, Module
from modelrun.converter.pretrained.repository import Repository
from modelrun.pipelines.text import Tokenizer

# For checks, and for calibration where the user gives nothing better.
SAMPLE_TEXTS = [
    "The ferry leaves the harbour at seven, whatever the weather, and reaches the island before the shops open.",
    "Why does bread go stale faster in a refrigerator than on the kitchen table?",
    "In 1854 the council paid £2,300 for a new bridge. It stood for 71 years, until a flood carried off both piers.",
    "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([3, 4, 8]))",
    "I wanted to like this film, but the plot made no sense and the ending came an hour too late.",
    "Cells release energy by breaking down glucose. With no oxygen, muscle makes lactate and gains far less.",
    "Der Zug nach Köln fällt heute leider aus. ¿Dónde está la estación? 今天天气很好。",
    "Thanks, that fixed it! Best purchase I've made all year.",
    "To solve 3x + 5 = 20, subtract 5 from both sides and divide by 3, which gives x = 5.",
    '"Nobody has lived there since the war," she said, and handed him the key.',
    "Shares fell 4% on Tuesday after the company warned that its costs would rise faster than its sales.",
    "Chop two onions, fry them gently in oil for ten minutes, then add the rice and enough stock to cover it.",
    "A hash table finds a key in constant time on average, at the price of memory and of any useful order.",
    "The tenant shall give one month's notice in writing, failing which the deposit may be withheld.",
    "Here are three things to check:\n1. Is the cable plugged in?\n2. Is the driver installed?\n3. Did you restart?",
    "Glaciers carve wide valleys with steep walls, and leave ridges of gravel behind as they melt.",
]


def load(repository: Repository, **options: Any) -> Any:
    tokenizer = repository.load("AutoTokenizer", "tokenizer", **options)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise Error(f"The tokenizer of '{repository.name}' has no form that the tokenizers library can run")
    # Given no files, transformers makes one up from the special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
        raise Error(f"'{repository.name}' has no tokenizer")
    return tokenizer


def read_texts(samples: Sequence[Any], by_line: bool) -> list[Any]:
    """Replaces each path by the text in that file, or by its lines."""
    texts = []
    for sample in samples:
        if not isinstance(sample, os.PathLike):
            texts.append(sample)
            continue
        text = Path(sample).read_text("utf-8")
        texts += filter(str.strip, text.splitlines() if by_line else [text])
    if not texts:
        raise Error("calibration has no text")
    return texts


def files_of(tokenizer: Any) -> dict[str, str]:
    templates = tokenizer.chat_template
    template = templates.get("default") if isinstance(templates, dict) else templates
    files = {"tokenizer.json": tokenizer.backend_tokenizer.to_str()}
    return files | ({"chat_template.jinja": template} if template else {})


def settings_of(tokenizer: Any) -> dict[str, Any]:
    return {"special_tokens": {name: str(token) for name, token in tokenizer.special_tokens_map.items()}}


def verify(loaded: Module, original: Any) -> None:
    """A tokenizer's Python class may do more than its tokenizer.json says."""
    ours = Tokenizer(loaded.metadata)
    for text in SAMPLE_TEXTS:
        if ours.encode(text) != original(text)["input_ids"]:
            raise Error(f"The tokenizers library does not split {text!r} as the model's own tokenizer does")
    if ours.has_chat_template:
        messages = [{"role": role, "content": SAMPLE_TEXTS[1]} for role in ("user", "assistant", "user")]
        expected = original.apply_chat_template(messages, add_generation_prompt=True, return_dict=True)["input_ids"]
        if ours.encode_chat(messages) != expected:
            raise Error("The chat template does not give the tokens that it gives in transformers")
