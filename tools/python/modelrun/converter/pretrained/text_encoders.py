"""Sentence embeddings, text classifiers and rerankers."""

import functools
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

import safetensors.torch
import torch
from torch.export import Dim
from torch.utils._sympy.symbol import SymT, symbol_is_type

from modelrun._native import Error, Module
from modelrun.converter import reporting
from modelrun.converter.export import tracing
from modelrun.converter.pretrained import decoders, tokenization
from modelrun.converter.pretrained.plan import Calibration, Plan, labels_file, require_same, size_limit
from modelrun.converter.pretrained.repository import Repository

_CALIBRATION_BATCH = 8
# sentence-transformers' older flags, in the order in which it joins their results.
_POOLING_FLAGS = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}


def _pool(mode: str, states: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
    """Padding may be on either side."""
    ranks = mask.cumsum(1) * mask
    if mode in ("cls", "lasttoken"):
        chosen = (mask if mode == "cls" else ranks).argmax(1)
        return states.gather(1, chosen[:, None, None].expand(-1, 1, states.shape[2])).squeeze(1)
    if mode == "max":
        return states.masked_fill(mask[..., None] == 0, -1e9).amax(1)
    weights = (ranks if mode == "weightedmean" else mask)[..., None].to(states.dtype)
    total = weights.sum(1).clamp_min(1e-9)
    return (states * weights).sum(1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class Normalize(torch.nn.Module):
    def forward(self, embeddings: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(embeddings, dim=1)


class TextModel(torch.nn.Module):
    """Gives a classifier's logits, or with `pooling` an embedding."""

    def __init__(self, model: Any, pooling: Sequence[str] = (), head: Sequence[torch.nn.Module] = ()) -> None:
        super().__init__()
        self.model = model
        self.head = torch.nn.Sequential(*head)
        self._pooling = pooling

    def forward(
        self, input_ids: torch.Tensor, attention_mask: torch.Tensor, token_type_ids: torch.Tensor | None = None
    ) -> torch.Tensor:
        options = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        output = self.model(input_ids=input_ids, attention_mask=attention_mask, **options)
        if not self._pooling:
            return output.logits
        return self.head(torch.cat([_pool(mode, output[0], attention_mask) for mode in self._pooling], 1))


def _pooling_modes(config: dict[str, Any]) -> list[str]:
    modes = config.get("pooling_mode") or [
        mode for flag, mode in _POOLING_FLAGS.items() if config.get(f"pooling_mode_{flag}")
    ]
    modes = [modes] if isinstance(modes, str) else modes
    if not modes or not set(modes) <= set(_POOLING_FLAGS.values()):
        raise Error(f"The model's pooling is {modes}, and the known ones are {', '.join(_POOLING_FLAGS.values())}")
    return modes


def _dense(repository: Repository, folder: str) -> torch.nn.Module:
    config = repository.read_json(posixpath.join(folder, "config.json"))
    safe = repository.file(posixpath.join(folder, "model.safetensors"))
    pickled = safe or repository.file(posixpath.join(folder, "pytorch_model.bin"))
    with repository.reading(f"layer {folder}"):
        # Importing whatever the file names would run it.
        package, _, name = config.get("activation_function", "torch.nn.Tanh").rpartition(".")
        if not package.startswith("torch.nn") or config.get("use_residual"):
            raise ValueError("it is not a plain linear layer with an activation from torch.nn")
        linear = torch.nn.Linear(config["in_features"], config["out_features"], config.get("bias", True))
        weights = safetensors.torch.load_file(safe) if safe else torch.load(pickled, "cpu", weights_only=True)
        linear.load_state_dict({key.removeprefix("linear."): value for key, value in weights.items()})
        return torch.nn.Sequential(linear, getattr(torch.nn, name)())


def plan_embedding(repository: Repository, context: int | None) -> Plan:
    """From the modules.json that sentence-transformers saves."""
    listed = repository.read_json("modules.json")
    with repository.reading("modules.json"):
        kinds, folders = zip(*((each["type"].rpartition(".")[2], each["path"]) for each in listed), strict=True)
    if kinds[:2] != ("Transformer", "Pooling") or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise Error(
            f"'{repository.name}' is made of {', '.join(kinds)}, and modelrun converts a Transformer and its Pooling, "
            "followed by Dense and Normalize"
        )
    pooling = repository.read_json(posixpath.join(folders[1], "config.json")) or {}
    own = repository.read_json(posixpath.join(folders[0], "sentence_bert_config.json")) or {}
    general = repository.read_json("config_sentence_transformers.json") or {}
    prompts = general.get("prompts") or {}
    if any(prompts.values()) and not pooling.get("include_prompt", True):
        raise Error(f"'{repository.name}' leaves its prompts out of the pooling, which modelrun does not")

    is_half = repository.load("AutoConfig", "configuration", subfolder=folders[0]).is_encoder_decoder
    model = repository.load_model(
        "AutoModelForTextEncoding" if is_half else "AutoModel", "pooler", subfolder=folders[0]
    )
    layers = zip(kinds[2:], folders[2:], strict=True)
    head = [_dense(repository, folder) if kind == "Dense" else Normalize() for kind, folder in layers]
    module = TextModel(model, _pooling_modes(pooling), head)
    tokenizer = tokenization.load(repository, subfolder=folders[0])
    plan = _plan("embedding", module, tokenizer, context, own.get("max_seq_length"))
    plan.settings |= {
        "lower_case": bool(own.get("do_lower_case")),
        "prompts": prompts,
        "default_prompt": general.get("default_prompt_name"),
    }
    return plan


def plan_classifier(repository: Repository, context: int | None) -> Plan:
    model, tokenizer = repository.load_model("AutoModelForSequenceClassification"), tokenization.load(repository)
    plan = _plan("text-classification", TextModel(model), tokenizer, context, None)
    plan.files |= labels_file(model.config.id2label)
    return plan


def _plan(task: str, module: TextModel, tokenizer: Any, asked: int | None, trained: int | None) -> Plan:
    reporting.logger.info("converting")
    config = module.eval().model.config
    config.use_cache = False
    # A decoder finds the end of a text by this token.
    padding = next(
        (each for each in (getattr(config, "pad_token_id", None), tokenizer.pad_token_id) if each is not None), 0
    )
    has_types = "token_type_ids" in tokenizer.model_input_names

    def batch_of(rows: Sequence[Sequence[int]]) -> tuple[torch.Tensor, ...]:
        tokens = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), True, padding)
        lengths, columns = torch.tensor([[len(row)] for row in rows]), torch.arange(tokens.shape[1])
        mask = columns < lengths
        types = mask & (2 * columns > lengths) & (getattr(config, "type_vocab_size", 0) > 1)
        return (tokens, mask.long(), types.long())[: 3 if has_types else 2]

    limit = min(decoders.choose_context(config, asked), tokenizer.model_max_length, trained or 2**62)
    limit = asked if asked is not None and asked <= tokenizer.model_max_length else limit

    def encode(texts: Sequence[Any], length: int = limit) -> list[list[int]]:
        return tokenizer(list(texts), truncation=True, max_length=length)["input_ids"]

    def samples(*lengths: int) -> tuple[torch.Tensor, ...]:
        texts = zip(tokenization.SAMPLE_TEXTS, lengths, strict=False)
        return batch_of([encode([text], length)[0] for text, length in texts])

    example = samples(11, 7)
    source = tracing.trace(module, example, None, [{0: Dim.DYNAMIC, 1: Dim.DYNAMIC}] * len(example))
    # Where a size depends on the data, export's belief that a batch is at least 2 becomes an assertion.
    symbols = [size for size in source.program.range_constraints if size.is_Symbol]
    takes_batches = not any(symbol_is_type(symbol, SymT.UNBACKED_INT) for symbol in symbols)
    if not takes_batches:
        source = tracing.trace(module, samples(11), None, [{1: Dim.DYNAMIC}] * len(example))
    limit = size_limit(source, 0, 1, limit)
    one_token = batch_of([encode([tokenization.SAMPLE_TEXTS[0]], 11)[0][-1:]])
    calls = [samples(9), one_token, *([example, samples(5, min(limit, 30), 8)] if takes_batches else [])]
    return Plan(
        {
            "task": task,
            "context": limit,
            "padding": padding,
            "has_token_types": has_types,
            "takes_batches": takes_batches,
        },
        {"forward": source},
        functools.partial(_verify, module, tokenizer, calls),
        functools.partial(
            _calibration, lambda texts: batch_of(encode(texts)), _CALIBRATION_BATCH if takes_batches else 1
        ),
        files={"tokenizer.json": tokenization.files_of(tokenizer)["tokenizer.json"]},
    )


def _verify(module: TextModel, tokenizer: Any, calls: Sequence[tuple[torch.Tensor, ...]], loaded: Module) -> None:
    tokenization.verify(loaded, tokenizer)
    for call in calls:
        try:
            actual = loaded(*call)
        except Error:
            # Few tokenizers ever give a single token, so the package may refuse that.
            if call[0].shape[1] == 1:
                continue
            raise
        require_same(actual, module(*call), f"the result for tokens of shape {list(call[0].shape)}")


def _calibration(
    batch_of: Callable[[Sequence[Any]], tuple[Any, ...]], size: int, texts: Sequence[Any] | None
) -> Calibration:
    if texts is None:
        own = tokenization.SAMPLE_TEXTS
        texts = [*own, *(" ".join((own * 2)[start : start + 5]) for start in range(len(own)))]
    texts = tokenization.read_texts(texts, by_line=True)
    starts = range(0, len(texts), size)
    return {"forward": [batch_of(texts[start : start + size]) for start in starts]}
