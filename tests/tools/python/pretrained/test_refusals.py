"""What cannot be converted gets one message that names the cause, and no file."""

import json

import pytest
import safetensors.torch
from modelrun.converter.__main__ import main
from modelrun.converter.pretrained import decoders
from repositories import SMALL, byte_tokenizer, new_folder, saved, seeded_model


@pytest.fixture
def refusal(tmp_path, capsys):
    def convert(source, *flags):
        capsys.readouterr()
        assert main(["--pretrained", str(source), "-o", str(tmp_path / "out.pkg"), *flags]) == 1
        assert not list(tmp_path.iterdir())
        (message,) = capsys.readouterr().err.splitlines()
        return message

    return convert


def language_model(family="llama", **settings):
    return seeded_model("AutoModelForCausalLM", family, **SMALL | {"num_hidden_layers": 1} | settings)


def test_no_model(refusal):
    assert "neither a folder nor a model" in refusal(new_folder() / "absent")
    folder = new_folder()
    assert "no config.json" in refusal(folder)
    (folder / "config.json").write_text("{")
    assert "Cannot read the config.json" in refusal(folder)


def test_a_configuration_that_makes_no_sense(refusal):
    folder = new_folder()
    (folder / "config.json").write_text('{"model_type": ["llama"], "architectures": 3}')
    assert "Cannot convert" in refusal(folder)


def test_another_task(refusal):
    folder = saved(seeded_model("AutoModelForMaskedLM", "bert", **SMALL))
    assert "BertForMaskedLM, whose task is not supported" in refusal(folder)


def test_a_recurrent_model(refusal):
    assert "recurrent" in refusal(saved(language_model("mamba"), byte_tokenizer()))


def test_missing_and_damaged_parts(refusal):
    assert "tokenizer" in refusal(saved(language_model()))
    folder = saved(language_model(max_position_embeddings=99), byte_tokenizer())
    assert "context of 99 tokens" in refusal(folder, "--context", "100")
    weights = safetensors.torch.load_file(path := folder / "model.safetensors")
    safetensors.torch.save_file({name: each.clone() for name, each in weights.items() if "lm_head" not in name}, path)
    assert "lacks 1 of the model's weights" in refusal(folder)
    path.write_bytes(path.read_bytes()[:100])
    assert "Cannot read the model" in refusal(folder)


def test_a_repositorys_code_is_not_run_unasked(refusal):
    folder = new_folder()
    classes = {"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"}
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "architectures": ["Model"], "auto_map": classes})
    )
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    assert "--trust-remote-code" in refusal(folder) and not (folder / "ran").exists()


def test_a_package_that_differs_from_the_original(refusal, monkeypatch):
    right = decoders.new_positions
    monkeypatch.setattr(decoders, "new_positions", lambda *arguments: right(*arguments).clamp_max(64))
    assert "does not match the original" in refusal(saved(language_model(), byte_tokenizer()))
