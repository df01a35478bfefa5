"""Text encoders, and T5."""

from collections.abc import Sequence
from typing import Any

from models.recipe import Inputs, Recipe, Variant, pretrained, seeded
from models.samples import sentence_calls, token_calls

_VOCABULARY = 100
_SMALL_BERT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
_TOKENS = {name: {0: "batch", 1: "length"} for name in ("input_ids", "attention_mask")}


def _encoder(name: str, architecture: str, repository: str, **small: Any) -> Recipe:
    return Recipe(
        name,
        Variant(pretrained(architecture, repository), lambda: sentence_calls(repository)),
        Variant(seeded(architecture, vocab_size=_VOCABULARY, **small), lambda: token_calls(_VOCABULARY)),
        _TOKENS,
    )


def _with_targets(calls: Sequence[Inputs]) -> list[Inputs]:
    return [{**call, "decoder_input_ids": call["input_ids"][:, :-2].clone()} for call in calls]


RECIPES = [
    _encoder("minilm", "BertModel", "sentence-transformers/all-MiniLM-L6-v2", **_SMALL_BERT),
    _encoder("bert", "BertForMaskedLM", "google-bert/bert-base-uncased", **_SMALL_BERT),
    _encoder(
        "distilbert",
        "DistilBertModel",
        "distilbert/distilbert-base-uncased",
        dim=32,
        n_layers=1,
        n_heads=2,
        hidden_dim=64,
    ),
    _encoder("roberta", "RobertaForMaskedLM", "FacebookAI/roberta-base", max_position_embeddings=514, **_SMALL_BERT),
    Recipe(
        "t5",
        Variant(
            pretrained("T5ForConditionalGeneration", "google-t5/t5-small"),
            lambda: _with_targets(sentence_calls("google-t5/t5-small")),
        ),
        Variant(
            seeded(
                "T5ForConditionalGeneration",
                vocab_size=_VOCABULARY,
                d_model=32,
                d_kv=8,
                d_ff=64,
                num_layers=1,
                num_heads=2,
            ),
            lambda: _with_targets(token_calls(_VOCABULARY)),
        ),
        {**_TOKENS, "decoder_input_ids": {0: "batch", 1: "target_length"}},
    ),
]
