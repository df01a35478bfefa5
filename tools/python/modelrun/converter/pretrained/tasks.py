"""Finds a repository's task, and converts it."""

import contextlib
import dataclasses
import importlib
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

from modelrun._native import Error
from modelrun.converter import conversion, reporting
from modelrun.converter.drafts import replacing
from modelrun.converter.options import Options
from modelrun.converter.pretrained import decoders, encoder_decoders, text_encoders
from modelrun.converter.pretrained.plan import Plan
from modelrun.converter.pretrained.repository import Repository, brief
from modelrun.pipelines.base import SETTINGS

_SUPPORTED = (
    "causal language models, text and speech encoder-decoders, sentence embeddings (with a modules.json), text "
    "classifiers, rerankers and image classifiers"
)


def _is_for(config: dict[str, Any], task: str, auto_class: str) -> bool:
    """Whether one of transformers' classes for a task, or the repository's own, is what was saved."""
    names = getattr(modeling_auto, f"MODEL_FOR_{task}_MAPPING_NAMES").get(config.get("model_type"), ())
    own = config.get("auto_map", {}).get(auto_class, "").rpartition(".")[2]
    return not {own, *([names] if isinstance(names, str) else names)}.isdisjoint(config.get("architectures") or ())


def _plan_images(repository: Repository, context: int | None, is_timm: bool) -> Plan:
    if context is not None:
        raise Error("An image classifier has no context to set")
    # Only these need Pillow.
    classifiers = importlib.import_module("modelrun.converter.pretrained.image_classifiers")
    plan: Plan = (classifiers.plan_timm if is_timm else classifiers.plan_transformers)(repository)
    return plan


def _plan(repository: Repository, config: dict[str, Any] | None, context: int | None) -> Plan:
    config = config or {}
    if "quantization_config" in config:
        raise Error(f"'{repository.name}' is quantized already: convert the model that it was made from")
    if "architecture" in config and "model_type" not in config:
        return _plan_images(repository, context, is_timm=True)
    if _is_for(config, "IMAGE_CLASSIFICATION", "AutoModelForImageClassification"):
        return _plan_images(repository, context, is_timm=False)
    if _is_for(config, "SEQUENCE_CLASSIFICATION", "AutoModelForSequenceClassification"):
        return text_encoders.plan_classifier(repository, context)
    if repository.file("modules.json"):
        return text_encoders.plan_embedding(repository, context)
    if _is_for(config, "SPEECH_SEQ_2_SEQ", "AutoModelForSpeechSeq2Seq"):
        return encoder_decoders.plan_speech(repository, context)
    if _is_for(config, "SEQ_TO_SEQ_CAUSAL_LM", "AutoModelForSeq2SeqLM"):
        return encoder_decoders.plan_text(repository, context)
    if _is_for(config, "CAUSAL_LM", "AutoModelForCausalLM"):
        return decoders.plan(repository, context)
    if not config:
        raise Error(f"Found no config.json for '{repository.name}': it is no model for transformers or timm")
    kind = ", ".join(map(str, config.get("architectures") or ["model that names no architecture"]))
    raise Error(
        f"'{repository.name}' is a {kind}, whose task is not supported. modelrun converts {_SUPPORTED}. For others, "
        "load the model and call modelrun.export()"
    )


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """transformers reports on every weight and default. What matters of that is an error here."""
    with contextlib.ExitStack() as stack:
        stack.callback(transformers.logging.set_verbosity, transformers.logging.get_verbosity())
        transformers.logging.set_verbosity(logging.ERROR)
        if not reporting.shows_progress() and transformers.logging.is_progress_bar_enabled():
            stack.callback(transformers.logging.enable_progress_bar)
            transformers.logging.disable_progress_bar()
        yield


def convert(repository: Repository, path: Path, context: int | None, options: Options) -> None:
    """Here `options.calibration` holds inputs for the pipeline."""
    samples = options.calibration
    if samples is not None and (not isinstance(samples, list | tuple) or not samples):
        raise Error("calibration must be a list of texts, images or recordings")
    with replacing(path) as draft, _quietly(), torch.no_grad(), torch.random.fork_rng(devices=[]):
        reporting.logger.info("reading")
        config = repository.read_json("config.json")
        if not isinstance(config, dict | None):
            raise Error(f"The config.json of '{repository.name}' is not a JSON object")
        try:
            plan = _plan(repository, config, context)
            calls = plan.calibrate(samples) if options.quantize else {}
        except (Error, ImportError):
            raise
        except Exception as error:
            raise Error(f"Cannot convert '{repository.name}': {type(error).__name__}: {brief(error)}") from error
        files = {**plan.files, SETTINGS: json.dumps(plan.settings), "config.json": json.dumps(config or {})}
        options = dataclasses.replace(
            options, metadata={**files, **(options.metadata or {})}, calibration=calls if any(calls.values()) else None
        )
        conversion.convert_exported(plan.sources, draft, options, plan.written, plan.verify)
