"""llama.cpp as a peer for decoding. Its benchmark program feeds tokens of its own, so no outputs are compared."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

FILE = "model.gguf"


def is_installed() -> bool:
    return shutil.which("llama-bench") is not None


def save(model: Any, weights: str, path: Path) -> None:
    """Writes a Hugging Face Llama with "float32", "float16" or "int8" matrices, and no vocabulary."""
    import gguf

    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        kind = {"float32": "F32", "float16": "F16", "int8": "Q8_0"}[weights] if parameter.dim() == 2 else "F32"
        stored_as = gguf.GGMLQuantizationType[kind]
        values = gguf.quantize(parameter.detach().numpy(), stored_as)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]) or name, values, raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_tokens(folder: Path, tokens: int, threads: int) -> list[float]:
    """Seconds for each token, from two passes that each start with an empty cache."""
    options = {"--model": folder / FILE, "--n-prompt": 0, "--n-gen": tokens, "--threads": threads, "--repetitions": 2}
    command = ["llama-bench", "--output", "json", *(str(word) for option in options.items() for word in option)]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return [nanoseconds / 1e9 / tokens for nanoseconds in report[0]["samples_ns"]]
