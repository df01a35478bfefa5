"""Embeddings, text classifiers and image classifiers, against their originals."""

import json
import subprocess

import modelrun
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
import transformers
from exporting import assert_same
from modelrun.converter.pretrained.image_preparation import sample_image
from modelrun.pipelines.scoring import groups_by_length
from PIL import Image
from repositories import SMALL, TEXTS, byte_tokenizer, new_folder, package_of, saved, seeded_model

from models.recipe import perturbed

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
ONE_LAYER = SMALL | {"num_hidden_layers": 1}


def write_json(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(json.dumps(contents))


def modules(*kinds):
    folders = ["", *(f"{index}_{kind}" for index, kind in enumerate(kinds[1:], start=1))]
    return [
        {"path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in zip(folders, kinds, strict=True)
    ]


def test_embeddings_have_the_models_own_pooling():
    model, tokenizer = seeded_model("AutoModel", "bert", **ONE_LAYER), byte_tokenizer("<s> $A </s>")
    folder, dense = saved(model, tokenizer), torch.nn.Linear(6 * 32, 8)
    flags = ["cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens", "lasttoken"]
    files = {
        "modules.json": modules("Transformer", "Pooling", "Dense", "Normalize"),
        "sentence_bert_config.json": {"max_seq_length": 50, "do_lower_case": True},
        "config_sentence_transformers.json": {"prompts": {"query": "q: "}},
        "1_Pooling/config.json": {f"pooling_mode_{flag}": True for flag in flags},
        "2_Dense/config.json": {"in_features": 6 * 32, "out_features": 8, "activation_function": "torch.nn.Softsign"},
    }
    write_json(folder, files)
    safetensors.torch.save_file(dense.state_dict(prefix="linear."), folder / "2_Dense/model.safetensors")

    def embed(text):
        states = model(**tokenizer(text.lower(), truncation=True, max_length=50, return_tensors="pt"))[0][0]
        ranks = torch.arange(1.0, len(states) + 1)
        pooled = [states[0], states.amax(0), states.mean(0), states.sum(0) / len(states) ** 0.5]
        vector = torch.nn.functional.softsign(dense(torch.cat([*pooled, ranks @ states / ranks.sum(), states[-1]])))
        return vector / vector.norm()

    path, texts = package_of(folder), [*TEXTS, "", *TEXTS[::-1]]
    for pipeline in (modelrun.pipeline(path, optimize=optimize) for optimize in (True, False)):
        assert_same(pipeline(texts), torch.stack(list(map(embed, texts))), **CLOSE)
        assert_same(pipeline("Hi", prompt_name="query"), embed("q: Hi"), **CLOSE)
        assert pipeline([]).shape == (0, 8)
        with pytest.warns(UserWarning, match="cut to the model's context of 50"):
            assert_same(pipeline("word " * 30), embed("word " * 30), **CLOSE)
    with pytest.raises(modelrun.Error, match="generates no text"):
        pipeline.generate("Hi")


def test_grouping_by_length_wastes_little():
    lengths = np.random.default_rng(0).lognormal(3, 1, 1000).astype(int).clip(1, 512)
    groups = list(groups_by_length(lengths.tolist()))
    assert sorted(np.concatenate(groups)) == list(range(1000)) and len(groups) < 100
    assert sum(len(group) * lengths[group].max() for group in groups) < 1.1 * lengths.sum()


def test_a_classifier_scores_texts_and_pairs():
    labels = {0: "no", 1: "maybe", 2: "sí"}
    model = seeded_model("AutoModelForSequenceClassification", "bert", id2label=labels, **ONE_LAYER)
    names = ["input_ids", "token_type_ids", "attention_mask"]
    tokenizer = byte_tokenizer("<s> $A </s>", "<s> $A </s> $B:1 </s>:1", model_input_names=names)
    path, pairs = package_of(saved(model, tokenizer)), [(TEXTS[0], text) for text in TEXTS]
    for pipeline in (modelrun.pipeline(path, optimize=optimize) for optimize in (True, False)):
        assert pipeline.labels == list(labels.values())
        for inputs in (TEXTS, pairs):
            assert_same(pipeline(inputs), model(**tokenizer(inputs, padding=True, return_tensors="pt")).logits, **CLOSE)


def test_a_classifier_that_selects_by_its_data_takes_one_text():
    parts = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    sizes = {f"{side}_{part}": size for side in ("encoder", "decoder") for part, size in parts.items()}
    model = seeded_model("AutoModelForSequenceClassification", "bart", d_model=16, **sizes)
    tokenizer = byte_tokenizer("<s> $A </s>")
    pipeline = modelrun.pipeline(package_of(saved(model, tokenizer)))
    for texts in (TEXTS[:1], TEXTS[:2]):
        assert_same(pipeline(texts), model(**tokenizer(texts, padding=True, return_tensors="pt")).logits, **CLOSE)


def assert_classifies_like(path, prepare, classify, folder):
    files = [folder / "wide.png", folder / "tall.jpg"]
    for file, size in zip(files, ((50, 87), (120, 45)), strict=True):
        Image.fromarray(sample_image(*size)).save(file)
    prepared = np.concatenate([modelrun.load(path).preprocess(np.array(Image.open(file))) for file in files])
    # Resizing rounds after each of two passes, whose order differs even between versions of Pillow.
    level = (prepare(Image.new("RGB", (9, 9), "white")) - prepare(Image.new("RGB", (9, 9)))).max() / 255
    assert_same(prepared, torch.cat([prepare(Image.open(file)) for file in files]), rtol=0, atol=2.1 * float(level))
    expected = classify(torch.from_numpy(prepared)).detach().numpy()
    for pipeline in (modelrun.pipeline(path, optimize=optimize) for optimize in (True, False)):
        for images in (files, list(map(Image.open, files)), [np.array(Image.open(file)) for file in files]):
            np.testing.assert_allclose(pipeline(images), expected, **CLOSE)
        np.testing.assert_allclose(pipeline(files[0]), expected[0], **CLOSE)
    command = ["modelrun", path, "--input", files[0], "--input", files[1], "--top", "1", "--json"]
    top = [row[0] for row in json.loads(subprocess.check_output(command))["top"]]
    assert [entry["label"] for entry in top] == [pipeline.labels[index] for index in expected.argmax(1)]
    np.testing.assert_allclose([entry["score"] for entry in top], expected.max(1), **CLOSE)
    files[1].write_bytes(files[1].read_bytes()[:-200])
    with pytest.raises(modelrun.Error, match=r"Cannot read the image.*tall\.jpg.*truncated"):
        pipeline(files)


def test_a_classifier_from_timm(tmp_path):
    sizes, folder = {"layers": (1, 1, 1, 1), "channels": (8, 8, 8, 8)}, new_folder()
    model = perturbed(timm.create_model("resnet18.a1_in1k", **sizes)).eval()
    model.pretrained_cfg["input_size"] = (3, 32, 32)
    timm.models._hub.save_for_hf(model, folder, model_args=sizes, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    path = package_of(folder)
    assert modelrun.pipeline(path).labels[1].startswith("goldfish")
    assert_classifies_like(path, lambda image: transform(image)[None], model, tmp_path)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("ViT", {"size": {"height": 32, "width": 40}}),
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.8}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_classifier_from_transformers(kind, settings, tmp_path):
    sizes = {"embedding_size": 4, "hidden_sizes": [8], "depths": [1], "num_labels": 5}
    model = seeded_model("AutoModelForImageClassification", "resnet", **sizes)
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    path = package_of(saved(model, processor))
    assert_classifies_like(
        path, lambda image: processor(image, return_tensors="pt").pixel_values, lambda x: model(x).logits, tmp_path
    )
