"""From text to tokens and back, through the tokenizers library."""

import datetime
import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

from modelrun._native import Error
from modelrun.pipelines.base import SETTINGS, read_json, require

Messages = Sequence[Mapping[str, Any]]

# These mark a span for training, and render as what they enclose.
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


def check_text(text: Any) -> str:
    if not isinstance(text, str):
        raise Error(f"Expected text, not {type(text).__name__}")
    if re.search(r"[\ud800-\udfff]", text):
        raise Error("The text is not valid Unicode")
    return text


class Tokenizer:
    def __init__(self, metadata: Mapping[str, str | bytes], limit: int | None = None) -> None:
        """With a `limit`, longer texts are cut to so many tokens."""
        library = require("tokenizers")
        try:
            self.backend = library.Tokenizer.from_str(metadata["tokenizer.json"])
        except Exception as error:
            raise Error(f"Cannot read the package's tokenizer: {error}") from None
        self.backend.no_padding()
        if limit is None:
            self.backend.no_truncation()
        else:
            self.backend.enable_truncation(limit)
        self._template_text = metadata.get("chat_template.jinja")
        self._special_tokens = read_json(metadata, SETTINGS).get("special_tokens", {})

    @property
    def has_chat_template(self) -> bool:
        return self._template_text is not None

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self.backend.encode(check_text(text), add_special_tokens=add_special_tokens).ids)

    def encode_chat(self, messages: Messages) -> list[int]:
        """Up to where the assistant's next answer starts."""
        if not self.has_chat_template:
            raise Error("The model has no chat template: give it a string to continue")
        if not all(isinstance(message, Mapping) and "role" in message for message in messages):
            raise Error('A message is a dict such as {"role": "user", "content": "Hello"}')
        variables = {**self._special_tokens, "tools": None, "documents": None, "add_generation_prompt": True}
        try:
            text = self._template.render(variables, messages=messages)
        except ImportError:
            raise
        except Exception as error:
            raise Error(f"The chat template failed: {error}") from None
        return self.encode(text, add_special_tokens=False)

    def decode(self, tokens: Sequence[int]) -> str:
        return str(self.backend.decode(tokens, skip_special_tokens=True))

    @functools.cached_property
    def _template(self) -> Any:
        """The template is the model's author's, so it gets a sandbox and no way to load another."""

        def refuse(message: str) -> None:
            raise ValueError(message)

        def to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
            allowed: dict[str, Any] = {name: options.get(name) for name in ("indent", "separators", "sort_keys")}
            return json.dumps(value, ensure_ascii=ensure_ascii, **allowed)

        environment = require("jinja2.sandbox").ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = to_json
        environment.globals["raise_exception"] = refuse
        environment.globals["strftime_now"] = lambda pattern: datetime.datetime.now().strftime(pattern)
        text = _GENERATION_TAG.sub(
            lambda tag: tag[1] + ("endif" if tag[2] else "if true") + tag[3], str(self._template_text)
        )
        return environment.from_string(text)


class TextStream:
    """Turns tokens into text as they come, in whole characters.

    What a token reads as depends on its neighbours, so each is decoded together with the piece before it.
    """

    def __init__(self, tokenizer: Tokenizer, preceding: Sequence[int] = ()) -> None:
        self._tokenizer = tokenizer
        self._shown = list(preceding)
        self._pending: list[int] = []

    def add(self, token: int) -> str:
        self._pending.append(token)
        return self._take(is_last=False)

    def finish(self) -> str:
        """What is left of a character that was cut short."""
        return self._take(is_last=True)

    def _take(self, is_last: bool) -> str:
        decode = self._tokenizer.decode
        before, after = decode(self._shown), decode(self._shown + self._pending)
        if after == before or (after.endswith("\N{REPLACEMENT CHARACTER}") and not is_last):
            return ""
        # Bytes that are no character can spoil the ones before them, which have been shown already.
        piece = after[len(before) :] if after.startswith(before) else decode(self._pending)
        self._shown, self._pending = self._pending, []
        return piece
