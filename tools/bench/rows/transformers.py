"""Transformers with seeded weights, and a small MLP."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tools.bench.rows import deployment_rows
from tools.bench.workload import Row, Workload

MINILM = {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536}


def hugging_face(architecture: str, **settings: Any) -> Any:
    import transformers

    model_class = getattr(transformers, architecture)
    return model_class(model_class.config_class(**settings))


def tokens(batch: int, lengths: Sequence[int]) -> list[tuple[Any, ...]]:
    import torch

    return [(torch.randint(1000, 30000, (batch, length)),) for length in lengths]


def masked_tokens(batch: int, lengths: Sequence[int]) -> list[tuple[Any, ...]]:
    return [(ids, ids > 0) for (ids,) in tokens(batch, lengths)]


def random_lengths() -> list[tuple[Any, ...]]:
    import torch

    return masked_tokens(1, (8 + torch.randperm(249)[:48]).tolist())


def dynamic_length() -> Any:
    import torch

    return [{1: torch.export.Dim("length", min=2, max=512)}] * 2


def normal(*sizes: int) -> list[tuple[Any, ...]]:
    import torch

    return [(torch.randn(sizes),)]


def mlp() -> Any:
    from torch import nn

    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8))


bert = partial(hugging_face, "BertModel")
minilm = partial(bert, **MINILM)
gpt2 = partial(hugging_face, "GPT2LMHeadModel", use_cache=False)
BERT = Workload("bert", bert, partial(masked_tokens, 1, [128]))

ROWS = [
    Row("minilm", Workload("minilm", minilm, partial(masked_tokens, 1, [32])), group="headline"),
    Row("bert", BERT, group="headline"),
    Row("vit", Workload("vit", partial(hugging_face, "ViTModel"), partial(normal, 1, 3, 224, 224)), group="headline"),
    Row("gpt2", Workload("gpt2", gpt2, partial(tokens, 1, [64])), group="headline"),
    Row("mlp", Workload("mlp", mlp, partial(normal, 1, 32))),
    Row("bert-batch16", Workload("bert-batch16", bert, partial(masked_tokens, 16, [128]))),
    Row("minilm-any-length", Workload("minilm-any-length", minilm, random_lengths, dynamic_length)),
    *deployment_rows(BERT),
]
