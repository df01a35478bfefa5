"""The pipelines that write text."""

import collections
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelrun._native import Error, Module
from modelrun.pipelines import beam_search, constraints
from modelrun.pipelines.base import Pipeline, mask_of, padded, read_json, run
from modelrun.pipelines.text import Messages, TextStream, Tokenizer

_DEFAULT_NEW_TOKENS = 1024
_BATCH_TEXTS = 16
_SAMPLING = {"temperature": float, "top_k": int, "top_p": float}
_REALS = ("temperature", "top_p", "repetition_penalty", "length_penalty")
_OPTIONS = (*_REALS, "top_k", "max_new_tokens", "min_new_tokens", "no_repeat_ngram_size", "num_beams")
# The settings that the pipeline lacks, with the value at which each does nothing. The first table acts on draws.
_LACKING_IN_DRAWS = {"min_p": 0, "typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0}
_LACKING = {
    "penalty_alpha": 0,
    "guidance_scale": 1,
    "num_beam_groups": 1,
    "encoder_repetition_penalty": 1,
    "encoder_no_repeat_ngram_size": 0,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "stop_strings": None,
}


@dataclasses.dataclass
class Conversation:
    """A module with a cache of its own, and for a batch of one the tokens that are in it."""

    module: Module
    tokens: list[int] = dataclasses.field(default_factory=list)


class Generator(Pipeline):
    def __init__(self, module: Module) -> None:
        super().__init__(module)
        self.tokenizer = Tokenizer(module.metadata)
        self._generation = read_json(module.metadata, "generation_config.json")

    def _options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The model's settings under the caller's. Those of sampling are the defaults of `sample` already."""
        waived = {name for name in _LACKING | _LACKING_IN_DRAWS if name in given and given[name] is None}
        if unknown := [name for name in given if name not in (*_OPTIONS, *waived)]:
            raise TypeError(f"There is no option {unknown[0]!r}, but {', '.join(_OPTIONS)}")
        given = {name: value for name, value in given.items() if value is not None}
        for name, value in given.items():
            is_real = name in _REALS
            if not isinstance(value, int | np.integer) and not (is_real and isinstance(value, float | np.floating)):
                raise TypeError(f"{name} must be {'a number' if is_real else 'an int'}, not {value!r}")
            least = {"length_penalty": -math.inf, "num_beams": 1}.get(name, 0)
            if not value >= least or (value == 0 and name == "repetition_penalty"):
                raise Error(f"{name} cannot be {value}")
        if given.keys() & {"top_k", "top_p"}:
            # Whoever narrows the choice means there to be one, even if the model's default is greedy.
            given.setdefault("temperature", self._generation.get("temperature", 1.0))
        if "temperature" in given:
            given.setdefault("num_beams", 1)
        settings = {name: value for name, value in self._generation.items() if name not in _SAMPLING} | given
        draws = given.get("temperature", settings.get("do_sample", False)) > 0
        if draws and settings.get("num_beams", 1) > 1:
            raise Error("Beam search draws no tokens: pass num_beams=1, or temperature=0 with num_beams")
        for name, idle in {**_LACKING, **(_LACKING_IN_DRAWS if draws else {})}.items():
            if settings.get(name, idle) != idle and name not in waived:
                raise Error(f"The model asks for {name}, which the pipeline lacks: pass {name}=None to go without it")
        return settings

    def _fresh(self) -> Conversation:
        module = self.module.clone()
        module.run_method("reset")
        return Conversation(module)

    def _continue(
        self,
        conversation: Conversation,
        prompts: Sequence[Sequence[int]],
        options: Mapping[str, Any],
        adjust: Callable[[Any, Sequence[int]], None] | None = None,
    ) -> Iterator[tuple[int, int]]:
        """Each new token, after the index of its prompt. `adjust` may change a row of logits, given the new tokens."""
        texts, known = [list(prompt) for prompt in prompts], len(conversation.tokens)
        unseen = [text[known:] for text in texts]
        inputs = [padded(unseen, 0, on_the_left=True)]
        if len(set(map(len, unseen))) > 1:
            inputs.append(mask_of(unseen, on_the_left=True))
        room = self._settings["context"] - max(map(len, texts))
        count = options.get("max_new_tokens", max(min(_DEFAULT_NEW_TOKENS, room), 1))
        if options.get("num_beams", 1) > 1:
            (prompt,) = prompts
            yield from (
                (0, t) for t in beam_search.best_continuation(conversation.module, prompt, count, options, adjust)
            )
            return
        ends = constraints.as_list(options.get("eos_token_id"))
        sampling = {name: kind(options[name]) for name, kind in _SAMPLING.items() if name in options}
        active = list(range(len(texts)))
        for new in range(count):
            logits = run(conversation.module, "forward", *inputs).astype(np.float32, copy=False)
            conversation.tokens += inputs[0][0].tolist()
            for row in active:
                constraints.constrain(options, logits[row], texts[row], new, is_last=new == count - 1)
                if adjust is not None:
                    adjust(logits[row], texts[row][len(prompts[row]) :])
            inputs = [run(conversation.module, "sample", logits, **sampling)]
            chosen = inputs[0][:, 0].tolist()
            active = [row for row in active if chosen[row] not in ends]
            if not active:
                return
            for row in active:
                texts[row].append(chosen[row])
                yield row, chosen[row]

    def _pieces(self, tokens: Iterator[int], preceding: Sequence[int] = ()) -> Iterator[str]:
        stream = TextStream(self.tokenizer, preceding)
        yield from filter(None, map(stream.add, tokens))
        if rest := stream.finish():
            yield rest


def _is_one_prompt(inputs: Any) -> bool:
    return not isinstance(inputs, list | tuple) or any(isinstance(item, Mapping) for item in inputs)


class TextGenerator(Generator):
    """A causal language model, which continues a string or answers a list of messages."""

    def __init__(self, module: Module) -> None:
        super().__init__(module)
        # The last conversation to end, which the next turn of a chat can go on from.
        self._idle: collections.deque[Conversation] = collections.deque(maxlen=1)

    def __call__(self, inputs: Any, /, **options: Any) -> Any:
        """The new text for a prompt, or a list of them for a list of prompts."""
        if _is_one_prompt(inputs):
            return "".join(self.generate(inputs, **options))
        settings, prompts = self._options(options), list(map(self._encode, inputs))
        if settings.get("num_beams", 1) > 1:
            return [self(prompt, **options) for prompt in inputs]
        order = iter(sorted(range(len(prompts)), key=lambda index: len(prompts[index])))
        answers = {}
        while group := list(itertools.islice(order, _BATCH_TEXTS)):
            conversation, openings = self._start([prompts[index] for index in group])
            tokens: list[list[int]] = [[] for _ in group]
            for row, token in self._continue(conversation, openings, settings):
                tokens[row].append(token)
            for index, new, opening in zip(group, tokens, openings, strict=True):
                answers[index] = "".join(self._pieces(iter(new), opening if isinstance(inputs[index], str) else ()))
        return [answers[index] for index in range(len(prompts))]

    def generate(self, prompt: str | Messages, /, **options: Any) -> Iterator[str]:
        if not _is_one_prompt(prompt):
            raise Error("generate() takes one string or one list of messages: call the pipeline itself for a batch")
        settings = self._options(options)
        # Beams start from an empty cache, and leave one that is of no single text.
        is_one_text = settings.get("num_beams", 1) == 1
        conversation, (opening,) = self._start([self._encode(prompt)], may_go_on=is_one_text)

        def tokens() -> Iterator[int]:
            yield from (token for _, token in self._continue(conversation, [opening], settings))
            if is_one_text and not isinstance(prompt, str):
                self._idle.append(conversation)

        # An answer stands alone, while the continuation of a string may well begin with a space.
        return self._pieces(tokens(), opening if isinstance(prompt, str) else ())

    def _encode(self, prompt: Any) -> list[int]:
        is_chat = isinstance(prompt, list | tuple)
        tokens = self.tokenizer.encode_chat(prompt) if is_chat else self.tokenizer.encode(prompt)
        if not tokens:
            raise Error("The prompt is empty")
        return tokens

    def _start(self, prompts: list[list[int]], may_go_on: bool = True) -> tuple[Conversation, list[list[int]]]:
        """A conversation, and the tokens that the new ones are to follow."""
        try:
            idle = self._idle.pop()
        except IndexError:
            return self._fresh(), prompts
        goes_on = may_go_on and len(prompts) == 1 and prompts[0][:-1][: len(idle.tokens)] == idle.tokens
        return idle if goes_on else self._fresh(), prompts


class Translator(TextGenerator):
    """An encoder-decoder, which writes one text about another."""

    def _start(self, prompts: list[list[int]], may_go_on: bool = True) -> tuple[Conversation, list[list[int]]]:
        conversation = self._fresh()
        run(conversation.module, "encode", padded(prompts, 0), mask_of(prompts))
        return conversation, [[self._generation["decoder_start_token_id"]] for _ in prompts]
