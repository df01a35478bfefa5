"""Real models, by name, against transformers and timm. Run by `make test-models`."""

import subprocess

import modelrun
import numpy as np
import pytest
import sklearn.datasets
import timm
import torch
import transformers
from exporting import assert_same
from PIL import Image
from repositories import package_of

from models import samples

pytestmark = pytest.mark.pretrained
CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def original(auto_class, name, **options):
    model = getattr(transformers, auto_class).from_pretrained(name, dtype=torch.float32)
    return model, transformers.AutoTokenizer.from_pretrained(name, **options)


@pytest.fixture
def opened():
    paths = []

    def open_one(name):
        paths.append(package_of(name))
        return modelrun.pipeline(paths[-1]), paths[-1]

    yield open_one
    for path in paths:
        path.unlink()


def test_a_chat_model(opened):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    (pipeline, _), (model, tokenizer) = opened(name), original("AutoModelForCausalLM", name, padding_side="left")
    chats = [
        [{"role": "user", "content": text}] for text in ("Why is the sky blue?", "Say 'good morning' in Japanese.")
    ]
    inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
    tokens = model.generate(**inputs, max_new_tokens=48)[:, inputs.input_ids.shape[1] :]
    expected = tokenizer.batch_decode(tokens, skip_special_tokens=True)
    assert pipeline(chats, max_new_tokens=48) == [pipeline(chat, max_new_tokens=48) for chat in chats] == expected


def test_a_translator(opened):
    name = "google-t5/t5-small"
    (pipeline, _), (model, tokenizer) = opened(name), original("AutoModelForSeq2SeqLM", name)
    texts = [f"translate English to German: {sentence}" for sentence in samples.SENTENCES]
    tokens = model.generate(**tokenizer(texts, padding=True, return_tensors="pt"), max_new_tokens=48)
    assert pipeline(texts, max_new_tokens=48) == tokenizer.batch_decode(tokens, skip_special_tokens=True)


def test_a_speech_recogniser(opened):
    name = "openai/whisper-tiny"
    (pipeline, _), (model, tokenizer) = opened(name), original("AutoModelForSpeechSeq2Seq", name)
    extractor, talk = transformers.AutoFeatureExtractor.from_pretrained(name), samples.speech().numpy()
    for recording, is_long in ((talk[:200_000], False), (np.concatenate([talk[96_000:], talk[96_000:]]), True)):
        options = {"truncation": False, "padding": "longest"} if is_long else {}
        features = extractor(recording, sampling_rate=16000, return_tensors="pt", **options).input_features
        expected = tokenizer.decode(model.generate(features, return_timestamps=is_long)[0], skip_special_tokens=True)
        assert pipeline(recording) == expected and "you were there" in expected


def test_sentence_embeddings(opened):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    (pipeline, _), (model, tokenizer) = opened(name), original("AutoModel", name)
    means = torch.cat([model(**tokenizer(text, return_tensors="pt"))[0].mean(1) for text in samples.SENTENCES])
    assert_same(pipeline(samples.SENTENCES), torch.nn.functional.normalize(means), **CLOSE)


def test_a_reranker(opened):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    (pipeline, _), (model, tokenizer) = opened(name), original("AutoModelForSequenceClassification", name)
    pairs = [("When does the boat go?", sentence) for sentence in samples.SENTENCES]
    assert_same(pipeline(pairs), model(**tokenizer(pairs, padding=True, return_tensors="pt")).logits, **CLOSE)
    assert pipeline(pairs).argmax() == 0


@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "microsoft/resnet-50"])
def test_an_image_classifier(opened, name):
    (pipeline, path), flower = opened(name), sklearn.datasets.load_sample_images().filenames[1]
    if name.startswith("timm/"):
        model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
        expected = model(
            timm.data.create_transform(**timm.data.resolve_model_data_config(model))(Image.open(flower))[None]
        )
    else:
        inputs = transformers.AutoImageProcessor.from_pretrained(name)(Image.open(flower), return_tensors="pt")
        expected = transformers.AutoModelForImageClassification.from_pretrained(name)(**inputs).logits
    # Pillow's resizing and PyTorch's differ in a few pixels by a level.
    assert_same(pipeline([flower]), expected, rtol=0, atol=0.03)
    printed = subprocess.check_output(["modelrun", path, "--input", flower, "--top", "1"], text=True)
    assert pipeline.labels[expected.argmax()] in printed
