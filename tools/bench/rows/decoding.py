"""A Llama of SmolLM2-135M's shape with seeded weights, one token at a time, beside llama.cpp if that is installed."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tools.bench.rows.transformers import hugging_face, tokens
from tools.bench.workload import Row, Workload


def decoder() -> Any:
    from models.generation import CachedDecoder

    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    heads = {"num_attention_heads": 9, "num_key_value_heads": 3}
    return CachedDecoder(hugging_face("LlamaForCausalLM", tie_word_embeddings=True, **sizes, **heads))


def save_package(module: Any, args: tuple[Any, ...], path: Path, **options: Any) -> None:
    import modelrun

    from models.recipe import export_method

    programs = {"forward": export_method(module, "forward", args), "reset": export_method(module, "reset", ())}
    module.reset()  # Tracing at a fixed length really advances the cache.
    modelrun.convert(programs, path, **options)


workload = partial(Workload, build=decoder, inputs=partial(tokens, 1, [1] * 64), save_package=save_package)
WORKLOADS = [
    workload("llama-float32"),
    workload("llama-float16", weights="float16", tolerance=0.02),
    workload("llama-int8", weights="int8", save_package=partial(save_package, quantize="int8"), tolerance=0.1),
]
RIVALS = ("llama.cpp",) if find_spec("llama_cpp") else ()
ROWS = [Row(each.name, each, "decode", RIVALS, also=(), group="decode") for each in WORKLOADS]
