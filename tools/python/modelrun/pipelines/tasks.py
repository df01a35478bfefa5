"""Chooses the pipeline for a package."""

from typing import Any

from modelrun._native import Error, Module, load
from modelrun.pipelines import generation, scoring, speech
from modelrun.pipelines.base import SETTINGS, Pipeline, read_json

_PIPELINES: dict[str, type[Pipeline]] = {
    "text-generation": generation.TextGenerator,
    "text-to-text": generation.Translator,
    "speech-recognition": speech.Transcriber,
    "embedding": scoring.Embedder,
    "text-classification": scoring.TextScorer,
    "image-classification": scoring.ImageScorer,
}


def pipeline(package: Any, **options: Any) -> Any:
    """Opens a package that convert_pretrained() made, to be called on text, images or sound.

    `package` and `options` are as for load(), or else `package` is a module that is loaded already.
    """
    if isinstance(package, Module) and options:
        raise TypeError("A module that is loaded already takes no options")
    module = package if isinstance(package, Module) else load(package, **options)
    settings = read_json(module.metadata, SETTINGS)
    task = settings.get("task") if isinstance(settings, dict) else None
    if not isinstance(task, str) or task not in _PIPELINES:
        raise Error(f"This version of modelrun has no pipeline for the task {task!r}")
    return _PIPELINES[task](module)
