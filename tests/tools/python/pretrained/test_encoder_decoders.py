"""Translators and speech recognisers, against transformers."""

import functools
import types
import wave

import modelrun
import numpy as np
import pytest
import torch
import transformers
from modelrun.pipelines.media import read_audio
from repositories import END, START, TEXTS, VOCABULARY, byte_tokenizer, package_of, saved, seeded_model

LAYERS = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 64))
}
FAMILIES = {
    "t5": {
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 1,
        "num_heads": 2,
        "decoder_start_token_id": 0,
        "initializer_factor": 3.0,
    },
    "bart": {**LAYERS, "init_std": 0.5, "max_position_embeddings": 64},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_is_transformers(family):
    model = seeded_model("AutoModelForSeq2SeqLM", family, d_model=32, **FAMILIES[family])
    model.generation_config.update(no_repeat_ngram_size=3, repetition_penalty=3.0, forced_bos_token_id=START)
    tokenizer = byte_tokenizer("$A </s>")
    path = package_of(saved(model, tokenizer), context=64)
    tokens = model.generate(**tokenizer(TEXTS, padding=True, return_tensors="pt"), max_new_tokens=20)
    expected = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    assert len(set(expected)) == len(TEXTS)
    for optimize in (True, False):
        pipeline = modelrun.pipeline(path, optimize=optimize)
        assert pipeline(TEXTS, max_new_tokens=20) == [pipeline(text, max_new_tokens=20) for text in TEXTS] == expected
    for beams in ({"num_beams": 3}, {"num_beams": 2, "length_penalty": -0.5}):
        tokens = model.generate(**tokenizer(TEXTS, padding=True, return_tensors="pt"), max_new_tokens=20, **beams)
        assert pipeline(TEXTS, max_new_tokens=20, **beams) == tokenizer.batch_decode(tokens, skip_special_tokens=True)
    with pytest.raises(modelrun.Error, match="65 tokens, which is past the context of 64"):
        pipeline("a" * 64)
    with pytest.raises(modelrun.Error, match=r"encode\(\) has read 0"):
        pipeline.module(np.array([[0]]))


def test_the_models_own_beam_search_is_the_default():
    model = seeded_model("AutoModelForSeq2SeqLM", "bart", d_model=32, **FAMILIES["bart"])
    model.final_logits_bias[0, END] = 5
    model.generation_config.update(num_beams=4, length_penalty=2.0, early_stopping=True, stop_strings=["z"])
    tokenizer = byte_tokenizer("$A </s>")
    pipeline = modelrun.pipeline(package_of(saved(model, tokenizer), context=64))
    with pytest.raises(modelrun.Error, match="pass stop_strings=None"):
        pipeline(TEXTS)
    model.generation_config.stop_strings = None

    def expected(**options):
        tokens = model.generate(**tokenizer(TEXTS, padding=True, return_tensors="pt"), max_new_tokens=20, **options)
        return tokenizer.batch_decode(tokens, skip_special_tokens=True)

    ours = functools.partial(pipeline, TEXTS, max_new_tokens=20, stop_strings=None)
    assert ours() == expected() != expected(num_beams=1) == ours(temperature=0)
    with pytest.raises(modelrun.Error, match="Beam search draws no tokens"):
        ours(temperature=1, num_beams=2)


@functools.cache
def recogniser():
    """Its window is one second."""
    names = ["<|endoftext|>", "<|start|>", "<|en|>", "<|fr|>", "<|translate|>", "<|transcribe|>", "<|notimestamps|>"]
    end, start, english, french, translate, transcribe, untimed = range(VOCABULARY, VOCABULARY + len(names))
    sizes = {"d_model": 32, "num_mel_bins": 8, "max_source_positions": 50, "max_target_positions": 40, **LAYERS}
    model = seeded_model("AutoModelForSpeechSeq2Seq", "whisper", vocab_size=untimed + 52, init_std=0.4, **sizes)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=start,
        eos_token_id=end,
        pad_token_id=end,
        no_timestamps_token_id=untimed,
        is_multilingual=True,
        lang_to_id={"<|en|>": english, "<|fr|>": french},
        task_to_id={"translate": translate, "transcribe": transcribe},
        max_initial_timestamp_index=5,
        begin_suppress_tokens=[end],
        suppress_tokens=[END, start],
    )
    tokenizer = byte_tokenizer(extra=names)
    extractor = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
    path = package_of(saved(model, tokenizer, extractor))
    return types.SimpleNamespace(model=model, tokenizer=tokenizer, extractor=extractor, path=path, untimed=untimed)


def noise(seconds):
    generator = np.random.default_rng(0)
    return (generator.normal(size=int(16000 * seconds)) * generator.random(int(10 * seconds)).repeat(1600)).astype("f4")


@pytest.mark.parametrize("options", [{"task": "transcribe"}, {"language": "fr", "task": "translate"}])
def test_a_long_recording_is_transcribed_as_transformers_does(options):
    original, samples = recogniser(), noise(3.5)
    features = original.extractor(
        samples, truncation=False, padding="longest", sampling_rate=16000, return_tensors="pt"
    )
    tokens = original.model.generate(features.input_features, return_timestamps=True, max_new_tokens=12, **options)[0]
    expected = original.tokenizer.decode(tokens[tokens < original.untimed], skip_special_tokens=True)
    assert len(expected) > 12
    for optimize in (True, False):
        assert modelrun.pipeline(original.path, optimize=optimize)(samples, max_new_tokens=12, **options) == expected


def test_a_short_recording_has_no_timestamps():
    original, samples = recogniser(), noise(0.5)
    features = original.extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    options = {"language": "en", "max_new_tokens": 12}
    tokens = original.model.generate(features, force_unique_generate_call=True, **options)[0]
    expected = original.tokenizer.decode(tokens[tokens < original.untimed], skip_special_tokens=True)
    pipeline = modelrun.pipeline(original.path)
    assert expected and pipeline([samples, torch.from_numpy(samples)], **options) == [expected] * 2
    for recording, message in ((samples[:0], "row of float"), (samples * np.nan, "NaN"), (__file__, "as a WAV file")):
        with pytest.raises(modelrun.Error, match=message):
            pipeline(recording)
    with pytest.raises(modelrun.Error, match="no language with the code 'xx'"):
        pipeline(samples, language="xx")


@pytest.mark.parametrize(("width", "channels", "rate"), [(1, 1, 8000), (2, 1, 16000), (3, 2, 44100), (4, 2, 48000)])
def test_wave_files(width, channels, rate, tmp_path):
    def tone(rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate) / rate)

    whole = (tone(rate).repeat(channels) * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, 4 - width :]
    with wave.open(str(tmp_path / "a.wav"), "wb") as writer:
        writer.setparams((channels, width, rate, 0, "NONE", ""))
        writer.writeframes((whole ^ 0x80 if width == 1 else whole).tobytes())
    np.testing.assert_allclose(read_audio(tmp_path / "a.wav", 16000), tone(16000), atol=max(4 / 256**width, 1e-6))


def test_a_quantized_translator_stays_close():
    model = seeded_model("AutoModelForSeq2SeqLM", "bart", d_model=64, **LAYERS, initializer_range=0.05)
    loaded = modelrun.load(package_of(saved(model, byte_tokenizer()), quantize="int8", calibration=TEXTS[:2]))
    source, target = torch.randint(3, VOCABULARY, (2, 2, 9))
    loaded.encode(source)
    expected = model(source, decoder_input_ids=target).logits.detach().numpy()
    assert 1e-4 < np.linalg.norm(loaded.score(target) - expected) / np.linalg.norm(expected) < 0.02
