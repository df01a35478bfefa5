"""Causal language models: the package's methods, the pipeline and modelrun-generate, against transformers."""

import concurrent.futures
import copy
import functools
import io
import subprocess
import sys
import types

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_same, both_ways, fresh_path
from modelrun.converter.tensors import to_torch
from modelrun.pipelines.__main__ import main
from modelrun.pipelines.text import TextStream
from outside import PREFIX, ROOT, build_with_cmake, run
from repositories import CHAT_TEMPLATE, SMALL, TEXTS, VOCABULARY, byte_tokenizer, package_of, saved, seeded_model

CLOSE = {"rtol": 1e-3, "atol": 1e-3}
FAMILIES = {
    "llama": {"num_key_value_heads": 2, "max_position_embeddings": 200},
    # Learnt positions.
    "gpt2": {"num_hidden_layers": 1},
    # One layer has a sliding window.
    "qwen3": {
        "num_key_value_heads": 1,
        "head_dim": 16,
        "use_sliding_window": True,
        "sliding_window": 4,
        "max_window_layers": 1,
    },
}


@functools.cache
def converted(family):
    model = seeded_model("AutoModelForCausalLM", family, **SMALL | FAMILIES[family])
    if family == "qwen3":
        model.generation_config.update(repetition_penalty=1.5, no_repeat_ngram_size=2, suppress_tokens=[7, 8, 9])
    tokenizer = byte_tokenizer(chat_template=CHAT_TEMPLATE if family == "llama" else None, padding_side="left")
    folder = saved(model, tokenizer)
    return types.SimpleNamespace(model=model, tokenizer=tokenizer, folder=folder, path=package_of(folder))


@pytest.fixture
def chat():
    return converted("llama")


def greedy(original, inputs, count):
    tokens = original.model.generate(**inputs, max_new_tokens=count, do_sample=False)
    return original.tokenizer.batch_decode(tokens[:, inputs["input_ids"].shape[1] :], skip_special_tokens=True)


def answer(original, messages, count):
    inputs = original.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    return greedy(original, inputs, count)[0]


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_text_is_transformers(family, optimize):
    original = converted(family)
    pipeline = modelrun.pipeline(original.path, optimize=optimize)
    expected = greedy(original, original.tokenizer(TEXTS, padding=True, return_tensors="pt"), 40)
    assert len(set(expected[0])) > 5
    assert pipeline(TEXTS, max_new_tokens=40) == expected
    for text, wanted in zip(TEXTS, expected, strict=True):
        assert "".join(pipeline.generate(text, max_new_tokens=40, temperature=0)) == wanted


def test_the_cache_is_as_large_as_the_text_needs(chat):
    tokens = torch.randint(VOCABULARY, (3, 200))
    expected = chat.model(tokens).logits
    for loaded in both_ways(chat.path):
        sizes = [sum(buffer.nbytes for buffer in loaded.buffers())]
        for start, end in ((0, 1), (1, 64), (64, 65), (65, 200)):
            assert_same(loaded.score(tokens[:, start:end]), expected[:, start:end], **CLOSE)
            sizes.append(sum(buffer.nbytes for buffer in loaded.buffers()))
        assert sizes[0] < 1000 and sizes == sorted(sizes) and 3 * sizes[1] < sizes[-1]
        with pytest.raises(modelrun.Error, match="201 tokens, which is past the context of 200"):
            loaded(tokens[:, :1])
        loaded.reset()
        assert sum(buffer.nbytes for buffer in loaded.buffers()) == sizes[0]
        assert_same(loaded(tokens[:1, :3]), expected[:1, 2], **CLOSE)


def test_a_clone_or_a_saved_module_goes_its_own_way(chat):
    tokens = torch.randint(VOCABULARY, (1, 6))
    for loaded in both_ways(chat.path):
        loaded(tokens[:, :4])
        loaded.save(path := fresh_path())
        for module, index in ((loaded.clone(), 4), (modelrun.load(path), 4), (loaded, 5)):
            assert_same(module(tokens[:, [index]]), chat.model(tokens[:, [0, 1, 2, 3, index]]).logits[:, -1], **CLOSE)


def test_mistaken_calls_leave_the_text_as_it_was(chat):
    tokens = torch.randint(VOCABULARY, (2, 4))
    for loaded in both_ways(chat.path):
        loaded(tokens[:, :2])
        for arguments, message in (
            ((tokens[:1],), "holds 2 text"),
            ((tokens[:, :0],), "at least 1"),
            ((tokens[:, 2:], torch.ones(2, 4)), "the new tokens alone"),
            ((tokens[:, 2:], torch.tensor([[1, 1], [1, 0]])), "pad on the left"),
        ):
            with pytest.raises(modelrun.Error, match=message):
                loaded(*arguments)
        assert_same(loaded(tokens[:, 2:]), chat.model(tokens).logits[:, -1], **CLOSE)


def test_the_cache_follows_the_dtype(chat):
    tokens = torch.randint(VOCABULARY, (1, 5))
    loaded = modelrun.load(chat.path)
    loaded(tokens[:, :3])
    assert_same(loaded.to("float64")(tokens[:, 3:]), chat.model(tokens).logits[:, -1].double(), **CLOSE)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_about_as_close_as_pytorchs(chat, dtype):
    tokens, loaded = torch.randint(VOCABULARY, (4, 12)), modelrun.load(chat.path).to(dtype)
    exact, rival = chat.model(tokens).logits, copy.deepcopy(chat.model).to(dtype)(tokens).logits
    actual = torch.cat([to_torch(loaded.score(part)) for part in tokens.split([9, 1, 2], 1)], 1)
    assert actual.dtype == dtype and (actual - exact).abs().mean() <= 2 * (rival - exact).abs().mean()
    assert modelrun.pipeline(loaded)("Hi", max_new_tokens=9, top_k=3)


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({}, [0, 1, 0, 0]),
        ({"temperature": 1e-300}, [0, 1, 0, 0]),
        ({"temperature": 1.0, "top_k": 0}, [0.1, 0.4, 0.2, 0.3]),
        ({"temperature": 0.5}, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        ({"temperature": 1.0, "top_k": 2}, [0, 4 / 7, 0, 3 / 7]),
        ({"temperature": 1.0, "top_k": 0, "top_p": 0.75}, [0, 4 / 9, 2 / 9, 3 / 9]),
        ({"temperature": 1.0, "top_p": 0.0}, [0, 1, 0, 0]),
    ],
)
def test_sampling(chat, options, shares):
    logits = np.tile(np.log(np.float32([1, 4, 2, 3])), (20_000, 1))
    modelrun.manual_seed(0)
    for loaded in both_ways(chat.path):
        counts = np.bincount(loaded.sample(logits, **options)[:, 0], minlength=4)
        assert np.array_equal(counts > 0, np.array(shares) > 0)
        np.testing.assert_allclose(counts / len(logits), shares, atol=0.015)


def test_text_streams_in_whole_characters(chat):
    tokenizer, text = modelrun.pipeline(chat.path).tokenizer, "é 日本 🙂!"
    stream = TextStream(tokenizer, tokenizer.encode("¿"))
    assert [piece for piece in map(stream.add, tokenizer.encode(text)) if piece] == list(text)
    assert stream.add(tokenizer.encode("é")[1]) == "" and stream.finish() == "\N{REPLACEMENT CHARACTER}"


def test_a_chat_goes_on_from_its_cache_only_where_that_is_right(chat):
    pipeline, messages = modelrun.pipeline(chat.path), []
    for text, count in zip(TEXTS, (1, 8, 8), strict=True):
        messages.append({"role": "user", "content": text})
        messages.append({"role": "assistant", "content": pipeline(messages, max_new_tokens=count)})
        assert messages[-1]["content"] == answer(chat, messages[:-1], count)
    assert pipeline(messages[2:3], max_new_tokens=8) == answer(chat, messages[2:3], 8)


def test_threads_share_a_pipeline(chat):
    write = functools.partial(modelrun.pipeline(chat.path), max_new_tokens=20)
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert list(pool.map(write, TEXTS * 2)) == write(TEXTS) * 2


def test_bad_prompts_and_options(chat):
    pipeline = modelrun.pipeline(chat.path)
    for prompt, options, message in (
        ("a" * 200, {}, "past the context of 200"),
        ("a" * 190, {"min_new_tokens": 20, "max_new_tokens": 20}, "past the context of 200"),
        ("\udcff", {}, "not valid Unicode"),
        (3, {}, "Expected text"),
        (TEXTS, {}, "for a batch"),
        ([{"content": "Hi"}], {}, "A message is a dict"),
        ("Hi", {"temperature": -1}, "temperature cannot be -1"),
        ("Hi", {"top_p": 2}, "top_p must be 0 to 1"),
    ):
        with pytest.raises(modelrun.Error, match=message):
            list(pipeline.generate(prompt, **options))
    with pytest.raises(TypeError, match="no option 'beams'"):
        pipeline("Hi", beams=2)
    with pytest.raises(modelrun.Error, match="no chat template"):
        modelrun.pipeline(converted("gpt2").path)([{"role": "user", "content": "Hi"}])


@pytest.mark.parametrize("template", ["{{ messages.__class__.__base__ }}", "{% include 'a' %}", "{{ messages.pop() }}"])
def test_a_template_stays_in_its_sandbox(chat, template):
    modelrun.load(chat.path).save(path := fresh_path(), {"chat_template.jinja": template})
    with pytest.raises(modelrun.Error, match="chat template failed"):
        modelrun.pipeline(path)([{"role": "user", "content": "Hi"}])


def test_the_installed_command_needs_no_torch(chat, tmp_path):
    for name in ("torch", "transformers"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('imported')")
    command = [PREFIX / "bin/modelrun-generate", chat.path, "-n", "12", "Hi"]
    printed = subprocess.check_output(command, env={"PYTHONPATH": str(tmp_path)})
    assert printed.decode() == answer(chat, [{"role": "user", "content": "Hi"}], 12) + "\n"


def test_the_command_holds_a_chat(chat, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("Hi\n\nMore\n"))
    assert main([str(chat.path), "-n", "6", "--system", "Be brief"]) == 0
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": "Hi"}]
    first = answer(chat, messages, 6)
    messages += [{"role": "assistant", "content": first}, {"role": "user", "content": "More"}]
    assert capsys.readouterr().out == f"{first}\n{answer(chat, messages, 6)}\n"


def test_the_command_repeats_with_a_seed_and_cannot_steer_a_terminal(chat, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    texts = []
    for seed in "112":
        assert main([str(chat.path), "Hi", "--raw", "-n", "60", "--temperature", "9", "--seed", seed]) == 0
        texts.append(capsys.readouterr().out)
    assert texts[0] == texts[1] != texts[2] and "\\x" in texts[0] and min(set(texts[0]) - set("\t\n")) >= " "


def test_the_command_names_a_package_of_another_kind(capsys):
    assert main([str(ROOT / "models/digits.pkg"), "Hi"]) == 1
    assert "modelrun-convert --pretrained" in capsys.readouterr().err


def test_the_cpp_example(chat, tmp_path):
    build_with_cmake(ROOT / "examples/generate", PREFIX, tmp_path)
    expected = chat.model.generate(torch.tensor([[1, 50, 60]]), max_new_tokens=12, eos_token_id=None)
    assert list(map(int, run(tmp_path / "generate", chat.path, 12, 1, 50, 60).split())) == expected[0, 3:].tolist()


def test_calibration_makes_int4_closer_on_text_like_its_own(tmp_path):
    model = seeded_model("AutoModelForCausalLM", "llama", **SMALL | {"num_hidden_layers": 1, "intermediate_size": 128})
    folder, tokens = saved(model, tokenizer := byte_tokenizer()), torch.tensor([tokenizer("9 7 1 3 0 2").input_ids])
    (tmp_path / "digits.txt").write_text(" ".join(map(str, np.random.default_rng(0).integers(10, size=400))))
    expected, errors = model(tokens).logits.detach().numpy(), []
    for calibration in (None, [tmp_path / "digits.txt"]):
        loaded = modelrun.load(package_of(folder, quantize="int4", context=16, calibration=calibration))
        errors.append(np.linalg.norm(loaded.score(tokens) - expected) / np.linalg.norm(expected))
        with pytest.raises(modelrun.Error, match="context of 16"):
            loaded(tokens)
    assert 1e-3 < errors[1] < errors[0] < 0.3
