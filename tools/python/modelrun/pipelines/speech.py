"""Speech recognition, in windows whose edges the model's own timestamps choose."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from modelrun._native import Error
from modelrun.pipelines import media
from modelrun.pipelines.base import run
from modelrun.pipelines.generation import Generator


class Transcriber(Generator):
    def __call__(self, inputs: Any, /, **options: Any) -> Any:
        """The text of a WAV file or an array of samples, or a list of them for a list of those."""
        is_batch = isinstance(inputs, list | tuple) and not any(isinstance(item, float) for item in inputs[:1])
        if is_batch or getattr(inputs, "ndim", 1) == 2:
            if not is_batch and inputs.shape[0] > inputs.shape[1]:
                raise Error(f"A recording has one channel, and this has the shape {list(inputs.shape)}")
            return ["".join(self.generate(recording, **options)) for recording in inputs]
        return "".join(self.generate(inputs, **options))

    def generate(
        self, prompt: Any, /, *, language: str | None = None, task: str = "transcribe", **options: Any
    ) -> Iterator[str]:
        """`language` is a code such as "en", and is otherwise detected. `task` may be "translate", into English."""
        settings = self._options(options)
        languages, tasks = self._generation.get("lang_to_id", {}), self._generation.get("task_to_id", {})
        if language is not None and f"<|{language}|>" not in (languages or ["<|en|>"]):
            raise Error(f"The model knows no language with the code {language!r}")
        if task not in (tasks or ["transcribe"]):
            raise Error(f"The model knows no task called {task!r}")
        features = run(self.module, "preprocess", media.read_audio(prompt, self._settings["sampling_rate"]))
        return self._pieces(self._transcribe(features, languages.get(f"<|{language}|>"), tasks.get(task), settings))

    @property
    def _first_timestamp(self) -> int:
        return int(self._generation["no_timestamps_token_id"]) + 1

    def _transcribe(
        self, features: Any, language: int | None, task: int | None, options: Mapping[str, Any]
    ) -> Iterator[int]:
        window, start = self._settings["window_frames"], 0
        opening: list[int] = []
        while start < features.shape[2]:
            heard = features[:, :, start : start + window]
            conversation = self._fresh()
            run(conversation.module, "encode", np.pad(heard, [(0, 0), (0, 0), (0, window - heard.shape[2])]))
            opening = opening or self._opening(conversation.module, language, task)
            if features.shape[2] <= window:
                prompt = [*opening, self._generation["no_timestamps_token_id"]]
                yield from self._words(token for _, token in self._continue(conversation, [prompt], options))
                return
            tokens = [token for _, token in self._continue(conversation, [opening], options, self._keep_time)]
            tokens, end = self._whole_segments(tokens)
            yield from self._words(tokens)
            start += (end or 0) * self._settings["frames_per_timestamp"] or window

    def _words(self, tokens: Any) -> Iterator[int]:
        return (token for token in tokens if token < self._first_timestamp)

    def _opening(self, module: Any, language: int | None, task: int | None) -> list[int]:
        start, languages = self._generation["decoder_start_token_id"], self._generation.get("lang_to_id")
        if not languages or not self._generation.get("is_multilingual", True):
            return [start]
        if language is None:
            logits = run(module, "forward", np.array([[start]]))[0]
            module.run_method("reset")
            language = max(languages.values(), key=logits.__getitem__)
        return [start, language] + ([] if task is None else [task])

    def _keep_time(self, logits: Any, tokens: Sequence[int]) -> None:
        """A transcript is segments of text, each between two timestamps, and time never runs backwards."""
        first = self._first_timestamp
        logits[first - 1] = -np.inf
        times = [token for token in tokens if token >= first]
        if not tokens:
            logits[:first] = -np.inf
            logits[first + self._generation.get("max_initial_timestamp_index", len(logits)) + 1 :] = -np.inf
        elif tokens[-1] < first:
            logits[first : times[-1] + 1] = -np.inf
        elif len(tokens) == 1 or tokens[-2] >= first:
            # A segment has just opened.
            logits[first:] = -np.inf
        else:
            # One has just closed, and the next may open at that same time.
            logits[: self._generation["eos_token_id"]] = logits[first : times[-1]] = -np.inf
        # The chance of a timestamp is spread over many tokens.
        if np.logaddexp.reduce(logits[first:]) > logits[:first].max():
            logits[:first] = -np.inf

    def _whole_segments(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """Drops a segment that the window's edge cut, and gives the time from which to hear it again."""
        is_time = [token >= self._first_timestamp for token in tokens]
        borders = [index for index, pair in enumerate(itertools.pairwise(is_time)) if all(pair)]
        if not borders or is_time[-2:] == [False, True]:
            return tokens, None
        return tokens[: borders[-1]], tokens[borders[-1]] - self._first_timestamp
