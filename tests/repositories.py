"""Folders laid out like Hugging Face repositories, with a few narrow layers and seeded weights."""

import tempfile
from pathlib import Path

import modelrun
import tokenizers
import torch
import transformers
from exporting import fresh_path
from tokenizers import pre_tokenizers, processors

from models.recipe import perturbed

PAD, START, END = 0, 1, 2
# The special tokens and every byte, so that a random model writes characters in pieces, and pieces of none.
VOCABULARY = 3 + 256
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}{{ message.role[0] }}:{% generation %}{{ message.content }}"
    "{% endgeneration %}\n{% endfor %}{% if add_generation_prompt %}a:{% endif %}"
)
TEXTS = ["Où est la gare?", "Hi", "A longer sentence, to pad the others."]
SMALL = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}


def new_folder():
    return Path(tempfile.mkdtemp(dir=fresh_path().parent))


def byte_tokenizer(single="<s> $A", pair=None, extra=(), **settings):
    names = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({name: index for index, name in enumerate(names)}, []))
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(False), tokenizers.decoders.ByteLevel()
    backend.post_processor = processors.TemplateProcessing(single, pair, [("<s>", START), ("</s>", END)])
    backend.add_special_tokens(list(extra))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, pad_token="<pad>", bos_token="<s>", eos_token="</s>", **settings
    )


def seeded_model(auto_class, family, **settings):
    """Large weights keep a random model from repeating one token."""
    torch.manual_seed(0)
    tokens = {"vocab_size": VOCABULARY, "pad_token_id": PAD, "bos_token_id": START, "eos_token_id": END}
    config = transformers.AutoConfig.for_model(family, **{**tokens, "initializer_range": 0.3, **settings})
    return perturbed(getattr(transformers, auto_class).from_config(config)).eval()


def saved(*parts):
    folder = new_folder()
    for part in parts:
        part.save_pretrained(folder)
    return folder


def package_of(folder, **options):
    path = fresh_path()
    modelrun.convert_pretrained(folder, path, **options)
    return path
