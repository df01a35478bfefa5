"""Models that read one sequence and write another: translators, summarisers and speech recognisers."""

import dataclasses
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch.export import Dim

from modelrun._native import Error, Module
from modelrun.converter import reporting
from modelrun.converter.export import tracing
from modelrun.converter.export.written import MethodWriter
from modelrun.converter.pretrained import audio, caches, decoders, sampling, tokenization
from modelrun.converter.pretrained.plan import Calibration, Plan, size_limit
from modelrun.converter.pretrained.repository import Repository
from modelrun.pipelines import media

# The encoder's arguments: tokens and their mask, or features alone.
Inputs = tuple[torch.Tensor, ...]
_CALIBRATION_LENGTH = 48


class EncoderDecoder(torch.nn.Module):
    def __init__(self, model: Any, start: int, has_mask: bool) -> None:
        super().__init__()
        self.model = model
        self._start = start
        self._has_mask = has_mask

    def read(self, source: torch.Tensor, attention_mask: torch.Tensor | None = None) -> list[torch.Tensor]:
        """The memory that `step` attends to: the encoder's result, any mask, and each layer's keys and values."""
        masks = {"attention_mask": attention_mask} if self._has_mask else {}
        encoded = self.model.get_encoder()(source, **masks).last_hidden_state
        # Only the decoder knows how it projects that. The rest of this step is dead code, which the runtime drops.
        cache = self._decode(self.starts(source), encoded, **masks).past_key_values
        return [encoded, *masks.values(), *caches.tensors_in(cache.cross_attention_cache)]

    def step(
        self,
        input_ids: torch.Tensor,
        attention_mask: torch.Tensor,
        wanted: torch.Tensor,
        cache: list[torch.Tensor],
        memory: list[torch.Tensor],
    ) -> torch.Tensor:
        """As a Decoder's."""
        encoded, *projected = memory
        masks = {"attention_mask": projected.pop(0) != 0} if self._has_mask else {}
        for tensor in memory:
            torch._check(tensor.shape[0] == input_ids.shape[0])
            torch._check(tensor.shape[_length_dim(tensor)] == encoded.shape[1])
        written = caches.over(cache, decoders.new_positions(input_ids, attention_mask, cache))
        both = transformers.EncoderDecoderCache(written, caches.over(projected))
        output = self._decode(input_ids, encoded, past_key_values=both, decoder_attention_mask=attention_mask, **masks)
        return output.logits.index_select(1, wanted)

    def starts(self, source: torch.Tensor) -> torch.Tensor:
        return torch.full((source.shape[0], 1), self._start, device=source.device)

    def original(self, inputs: Inputs, tokens: torch.Tensor, use_cache: bool = False) -> Any:
        masks = {"attention_mask": inputs[1]} if self._has_mask else {}
        return self.model(inputs[0], decoder_input_ids=tokens, use_cache=use_cache, **masks)

    def _decode(self, tokens: torch.Tensor, encoded: torch.Tensor, **options: Any) -> Any:
        outputs = transformers.modeling_outputs.BaseModelOutput(last_hidden_state=encoded)
        return self.model(encoder_outputs=outputs, decoder_input_ids=tokens, use_cache=True, **options)


def _length_dim(memory: torch.Tensor) -> int:
    return 2 if memory.dim() == 4 else 1


@dataclasses.dataclass
class _Converter:
    module: EncoderDecoder
    tokenizer: Any
    # One input, and then a batch of two, which is export's example.
    examples: list[Inputs]
    # Makes a batch of one from what a user gives the pipeline.
    prepare: Callable[[Any], Inputs]

    def plan(self, task: str, context: int | None) -> Plan:
        reporting.logger.info("converting")
        module, inputs = self.module, self.examples[1]
        is_text = len(inputs) == 2
        filled = module.original(inputs, module.starts(inputs[0]), use_cache=True).past_key_values
        memory = [tensor.contiguous() for tensor in module.read(*inputs)]
        shapes = [(each.shape[1], each.shape[3]) for each in caches.tensors_in(filled.self_attention_cache)]
        context = decoders.choose_context(module.model.config, context)
        self._cache = cache = caches.GrowingCache(shapes, context, [tensor.dim() for tensor in memory])
        cache.register(module)

        length = Dim.DYNAMIC if is_text else Dim.STATIC
        read = tracing.trace(module, inputs, None, [{0: Dim.DYNAMIC, 1: length}] * len(inputs), "read")
        example, sizes = decoders.step_example(cache, decoders.sample_tokens(self.tokenizer, 2, 5))
        memory_sizes = [{0: Dim.DYNAMIC, _length_dim(tensor): length} for tensor in memory]
        step = decoders.trace_step(module, cache, (*example, memory), [*sizes, memory_sizes])
        self._source_limit = size_limit(read, 0, 1, context) if is_text else 0

        generation = sampling.settings_of(module.model)
        return Plan(
            {"task": task, "context": cache.context, **tokenization.settings_of(self.tokenizer)},
            {"read": read, "step": step},
            self._verify,
            self._calibration,
            {**decoders.generation_methods(cache, generation), "encode": self._write_encode},
            {**tokenization.files_of(self.tokenizer), "generation_config.json": json.dumps(generation)},
        )

    def _write_encode(self, method: MethodWriter) -> None:
        """Reads the input that later calls of `forward` answer."""
        if self._source_limit:
            tokens = method.tensor_argument("input_ids", "int64", ["batch", "tokens"])
            inputs = [tokens, caches.write_mask(method, tokens)]
            count, limit = method.size(tokens, 1), self._source_limit
            message = f"The input has {{}} tokens, which is past the context of {limit}"
            method.graph.require(method.number("le", count, limit), message, count)
        else:
            features = method.tensor_argument("input_features", "float32", ["batch", *self.examples[0][0].shape[1:]])
            inputs = [method.in_module_dtype(features)]
        self._cache.write_remember(method, method.call_method("read", "Tensor[]", *inputs))

    def _verify(self, loaded: Module) -> None:
        if self._source_limit:
            tokenization.verify(loaded, self.tokenizer)
        for inputs, ends in zip(self.examples, ([1, 2, 70, 71], [3, 4, 5, 8]), strict=True):
            tokens = decoders.sample_tokens(self.tokenizer, len(inputs[0]), min(ends[-1], self._cache.context) - 1)
            self._verify_text(loaded.clone(), inputs, torch.cat([self.module.starts(tokens), tokens], 1), ends)

    def _verify_text(self, loaded: Module, inputs: Inputs, tokens: torch.Tensor, ends: Sequence[int]) -> None:
        loaded.encode(*inputs)
        decoders.verify_pieces(
            lambda piece: loaded(tokens[:, piece]), self.module.original(inputs, tokens).logits, ends
        )

    def _calibration(self, samples: Sequence[Any] | None) -> Calibration:
        """The decoder's calls are on the model's own answers."""
        calls: Calibration = {"read": [], "step": []}
        if self._source_limit:
            samples = tokenization.SAMPLE_TEXTS if samples is None else tokenization.read_texts(samples, by_line=True)
        for inputs in map(self.prepare, samples or ()):
            memory, tokens = self.module.read(*inputs), self.module.starts(inputs[0])
            cache = self._cache.blank(1, _CALIBRATION_LENGTH)
            for total in range(1, min(_CALIBRATION_LENGTH, self._cache.context)):
                seen, filled = torch.ones(1, total, dtype=torch.bool), [each[:, :, :total] for each in cache]
                logits = self.module.step(tokens[:, -1:], seen, torch.arange(1), filled, memory)
                tokens = torch.cat([tokens, logits.argmax(2)], 1)
            calls["read"].append(inputs)
            calls["step"].append((*decoders.prompt_call(self._cache, tokens), memory))
        return calls


def _load(repository: Repository, auto_class: str, has_mask: bool) -> EncoderDecoder:
    model = repository.load_model(auto_class)
    settings = model.generation_config
    if settings.decoder_start_token_id is None:
        settings.decoder_start_token_id = settings.bos_token_id
    if not isinstance(settings.decoder_start_token_id, int):
        raise Error(f"'{repository.name}' does not say which token its decoder starts with")
    return EncoderDecoder(model, settings.decoder_start_token_id, has_mask).eval()


def plan_text(repository: Repository, context: int | None) -> Plan:
    module, tokenizer = _load(repository, "AutoModelForSeq2SeqLM", has_mask=True), tokenization.load(repository)
    limit = decoders.choose_context(module.model.config, context)

    def prepare(text: str) -> Inputs:
        tokens = tokenizer(text, return_tensors="pt").input_ids[:, :limit]
        return tokens, torch.ones_like(tokens, dtype=torch.bool)

    examples: list[Inputs] = [
        (decoders.sample_tokens(tokenizer, 1, 1), torch.ones(1, 1, dtype=torch.bool)),
        (decoders.sample_tokens(tokenizer, 2, 11), torch.arange(11) < torch.tensor([[11], [7]])),
    ]
    return _Converter(module, tokenizer, examples, prepare).plan("text-to-text", context)


def plan_speech(repository: Repository, context: int | None) -> Plan:
    module = _load(repository, "AutoModelForSpeechSeq2Seq", has_mask=False)
    features = audio.LogMel(repository.load("AutoFeatureExtractor", "feature extractor"))
    if getattr(module.model.generation_config, "no_timestamps_token_id", None) is None:
        raise Error(f"The generation_config.json of '{repository.name}' does not say which tokens are timestamps")

    def prepare(recording: Any) -> Inputs:
        return (features.original(media.read_audio(recording, features.sampling_rate)[: features.window]),)

    sounds = [features.sample_sound(features.window // share) for share in (1, 2, 3)]
    first, *others = (prepare(sound)[0] for sound in sounds)
    converter = _Converter(module, tokenization.load(repository), [(first,), (torch.cat(others),)], prepare)
    plan = converter.plan("speech-recognition", context)
    verify_model = plan.verify

    def verify(loaded: Module) -> None:
        features.verify(loaded)
        verify_model(loaded)

    frames = first.shape[2]
    plan.settings |= {
        "sampling_rate": features.sampling_rate,
        "window_frames": frames,
        "frames_per_timestamp": frames // module.model.config.max_source_positions,
    }
    return dataclasses.replace(plan, verify=verify, written={**plan.written, "preprocess": features.write})
