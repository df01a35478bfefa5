"""llama.cpp as a peer for decoding, through its Python binding's thin layer."""

from pathlib import Path
from typing import Any

import numpy as np


def save(model: Any, weights: str, path: Path) -> None:
    """Writes a Hugging Face Llama with "float32", "float16", "int8" or "int4" matrices, and no vocabulary."""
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
        values = parameter.detach()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # Hugging Face rotates the two halves of a head against each other, and llama.cpp neighbouring pairs.
            values = values.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        # llama.cpp's own Q4_0 leaves the output layer wider.
        nibbles = "Q8_0" if name.endswith("embed_tokens.weight") else "Q4_0"
        kinds = {"float32": "F32", "float16": "F16", "int8": "Q8_0", "int4": nibbles}
        kind = kinds[weights] if values.dim() == 2 else "F32"
        stored_as = gguf.GGMLQuantizationType[kind]
        stored_name = names.get_name(name, try_suffixes=[".weight"]) or name
        writer.add_tensor(stored_name, gguf.quantize(values.numpy(), stored_as), raw_dtype=stored_as)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Decoder:
    def __init__(self, path: Path, threads: int) -> None:
        import llama_cpp as api
        from llama_cpp._logger import set_verbose

        set_verbose(False)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = threads
        settings.n_ctx = api.llama_model_n_ctx_train(model)
        self._api = api
        self._context = api.llama_init_from_model(model, settings)
        self._vocabulary_size = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))

    def step(self, arrays: list[np.ndarray]) -> np.ndarray:
        api = self._api
        tokens = (api.llama_token * arrays[0].size)(*arrays[0].ravel().tolist())
        if status := api.llama_decode(self._context, api.llama_batch_get_one(tokens, len(tokens))):
            raise RuntimeError(f"llama_decode returned {status}")
        return np.ctypeslib.as_array(api.llama_get_logits_ith(self._context, -1), (1, self._vocabulary_size))

    def reset(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)
