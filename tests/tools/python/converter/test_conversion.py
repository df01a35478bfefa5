"""Files, the check against PyTorch, compare() and modelrun-convert."""

import subprocess
import sys
import zipfile
from pathlib import Path

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_same, converted, exported, module_of
from modelrun.converter.__main__ import main
from modelrun.converter.export import operators
from torch import nn
from torch.utils import _pytree


def two_faced(self, x):
    return x + 1 if torch.compiler.is_exporting() else x + 2


@pytest.fixture(scope="module")
def layer():
    return nn.Linear(3, 2)


@pytest.fixture(scope="module")
def archive(layer, tmp_path_factory):
    path = tmp_path_factory.mktemp("größe 模型") / "layer.pt2"
    torch.export.save(torch.export.export(layer, (torch.ones(3),)), path)
    return path


def test_a_failed_check_leaves_the_old_file(tmp_path):
    path = tmp_path / "model.pkg"
    path.write_text("old")
    with pytest.raises(modelrun.Error, match=r"does not match PyTorch.*off by up to 1"):
        modelrun.export(module_of(two_faced), torch.ones(2), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    modelrun.export(module_of(two_faced), torch.ones(2), path, check=False)
    assert modelrun.load(path)(np.float32([1, 1])).tolist() == [2, 2]


def test_packages_are_reproducible_and_name_no_folder():
    def forward(self, x):
        return x * 2

    model = module_of(forward)
    first, second = (exported(model, torch.ones(2), metadata={"licence": "MIT"}) for _ in range(2))
    assert first.read_bytes() == second.read_bytes()
    loaded = modelrun.load(first)
    assert loaded.metadata["licence"] == "MIT"
    assert "test_conversion.py:" in loaded.forward.graph and str(Path(__file__).parents[3]) not in loaded.forward.graph


def test_export_leaves_the_module_and_the_generator_alone():
    model = module_of(lambda self, x: x + torch.rand(2))
    generator = torch.get_rng_state()
    exported(model, torch.ones(2))
    assert torch.equal(generator, torch.get_rng_state()) and not model._forward_hooks


def test_an_archive_needs_no_library_for_its_result_class(tmp_path):
    class Output(dict):
        pass

    def flatten(output):
        return list(output.values()), list(output)

    _pytree.register_pytree_node(
        Output,
        flatten,
        lambda values, keys: Output(zip(keys, values, strict=True)),
        serialized_type_name="absent.Output",
    )
    torch.export.save(
        torch.export.export(module_of(lambda self, x: Output(logits=-x)), (torch.ones(1),)), tmp_path / "a.pt2"
    )
    _pytree._deregister_pytree_node(Output)
    assert modelrun.load(converted(tmp_path / "a.pt2"))(np.float32([3])) == {"logits": -3}


def test_extra_files_become_metadata(layer, tmp_path):
    path, binary = tmp_path / "model.pt2", bytes(range(256))
    torch.export.save(torch.export.export(layer, (torch.ones(3),)), path, extra_files={"config.json": '{"é": 1}'})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(archive.namelist()[0].partition("/")[0] + "/extra/tables/a.bin", binary)
    metadata = modelrun.load(converted(path, metadata={"licence": "MIT"})).metadata
    assert metadata == {"config.json": '{"é": 1}', "tables/a.bin": binary, "licence": "MIT"}


def test_a_scripted_function_becomes_forward():
    function = torch.jit.CompilationUnit("def double(x: int):\n  return 2 * x\n").double
    assert modelrun.load(converted(function))(4) == 8


def test_the_installed_command(layer, archive):
    run = subprocess.run(["modelrun-convert", archive], capture_output=True, text=True, check=True)
    assert run.stdout == run.stderr == ""
    x = torch.randn(3)
    assert_same(modelrun.load(archive.with_suffix(".pkg"))(x), layer(x))


def test_progress_shows_on_a_terminal(archive, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert main([str(archive), "-o", str(tmp_path / "out.pkg")]) == 0
    shown = capsys.readouterr().err
    assert "[###############----------] checking" in shown and shown.endswith("\r\x1b[K")


def test_bad_sources_and_destinations(layer, archive, tmp_path, capsys):
    (tmp_path / "cut.pt2").write_bytes(archive.read_bytes()[:-100])
    torch.save(layer.state_dict(), tmp_path / "weights.pt")
    output = tmp_path / "out.pkg"
    for source, destination, message in (
        (tmp_path / "absent\x1b.pt2", output, r"absent\x1b.pt2': No such file"),
        (tmp_path / "cut.pt2", output, "truncated"),
        (tmp_path / "weights.pt", output, "a torch.save() checkpoint"),
        (archive, tmp_path / "absent" / "out.pkg", "Cannot write"),
        (archive, tmp_path, "not a regular file"),
        (archive, archive, "the source itself"),
    ):
        assert main([str(source), "-o", str(destination)]) == 1
        assert message in capsys.readouterr().err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["cut.pt2", "weights.pt"]
    with pytest.raises(SystemExit, match="2"):
        main(["--unknown"])


@pytest.mark.parametrize(("name", "kind"), [("a.onnx", "an ONNX model"), ("a.safetensors", "a safetensors checkpoint")])
def test_other_kinds_of_model_are_named_before_torch_is_imported(name, kind, tmp_path):
    (tmp_path / name).write_bytes(b"\x08\x07 and so on")
    script = (
        "import sys; from modelrun.converter.__main__ import main; print(main(sys.argv[1:]), 'torch' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script, tmp_path / name], capture_output=True, text=True, check=True)
    assert run.stdout == "1 False\n" and kind in run.stderr


def test_compare_finds_the_first_wrong_operator(monkeypatch):
    def forward(self, x):
        return self.body(x).sum()

    model, x = module_of(forward, body=nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.ReLU())), torch.randn(3)
    assert modelrun.compare(model, x) is None
    name_of = operators.full_name
    monkeypatch.setattr(operators, "full_name", lambda op: name_of(op).replace("tanh", "sigmoid"))
    found = modelrun.compare(model, x)
    assert (found.operator, found.scope, Path(found.file).name) == ("aten::tanh", "body.1", "test_conversion.py")


def test_compare_blames_export_when_every_operator_agrees():
    assert modelrun.compare(module_of(two_faced), torch.ones(2)).operator == "torch.export"
