"""Loading from memory, save(), eval() and metadata."""

import io
import subprocess
import zipfile

import modelrun
import numpy as np
import pytest
import torch
from exporting import both_ways, converted, exported, module_of
from outside import ROOT, VERSION_1
from torch import Tensor, nn

X = np.ones(2, np.float32)
BINARY = bytes(range(256))


@pytest.fixture(scope="module")
def path():
    def forward(self, x):
        self.total += x
        return self.layer(self.total) * torch.tensor([0.1, 0.3])

    return exported(module_of(forward, layer=nn.Linear(2, 2), total=torch.zeros(2)), X)


def saved(module, **options):
    stream = io.BytesIO()
    module.save(stream, **options)
    return stream.getvalue()


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview, io.BytesIO])
def test_loading_from_memory(path, wrap):
    assert np.array_equal(modelrun.load(wrap(path.read_bytes()))(X), modelrun.load(path)(X))


def test_a_module_keeps_nothing_of_the_bytes_that_it_came_from(path):
    contents = bytearray(path.read_bytes())
    loaded = modelrun.load(contents)
    contents[:] = bytes(len(contents))
    assert np.array_equal(loaded(X), modelrun.load(path)(X))


def test_what_is_not_a_model_in_memory(path):
    for contents, message in ((b"", "empty"), (path.read_bytes()[:-9], "truncated"), (b"\x93NUMPY", "NumPy file")):
        with pytest.raises(modelrun.Error, match=f"from memory: .*{message}"):
            modelrun.load(contents)
    with pytest.raises(TypeError, match="binary mode"):
        modelrun.load(io.StringIO("text"))
    with pytest.raises(TypeError):
        modelrun.load(3)


@pytest.mark.parametrize("dtype", [None, "float64", "bfloat16"])
def test_a_saved_module_goes_on_where_it_was(path, tmp_path, dtype):
    for loaded in both_ways(path):
        loaded.layer.weight = np.float32([[1, 2], [3, 4]])
        if dtype:
            loaded.to(dtype)
        loaded(X)
        loaded.save(tmp_path / "now.pkg")
        assert (tmp_path / "now.pkg").read_bytes() == saved(loaded)
        again = modelrun.load(tmp_path / "now.pkg")
        assert again.dtype == dtype
        for _ in range(2):
            ours, theirs = again(X), loaded(X)
            assert ours.dtype == theirs.dtype and np.array_equal(np.asarray(ours), np.asarray(theirs))
        assert np.array_equal(again.to("float32")(X), loaded.to("float32")(X))


def test_saving_a_submodule(path):
    loaded = modelrun.load(path).to("float64")
    layer = modelrun.load(saved(loaded.layer))
    assert layer.dtype == "float64" and np.array_equal(layer.weight, loaded.layer.weight)
    assert layer.to("float16").weight.dtype == np.float16


def test_saving_over_the_mapped_file_that_was_loaded():
    path = exported(nn.Linear(2, 600_000), X)
    loaded = modelrun.load(path)
    loaded.bias = np.zeros(600_000, np.float32)
    loaded.save(path)
    assert np.array_equal(modelrun.load(path)(X), loaded(X))


def test_metadata_may_be_any_bytes(path):
    contents = saved(modelrun.load(path), metadata={"text": "λ", "encoded": "λ".encode(), "binary": BINARY})
    notes = modelrun.load(contents).metadata
    assert (notes["text"], notes["encoded"], notes["binary"]) == ("λ", "λ", BINARY)
    assert modelrun.load(saved(modelrun.load(contents))).metadata == notes
    with pytest.raises(TypeError, match="metadata"):
        saved(modelrun.load(path), metadata={"number": 1})


def test_a_cache_of_zeros_takes_no_room():
    def forward(self, x):
        self.cache[-1] += x
        return self.cache[-2:] + 1

    path = exported(module_of(forward, cache=torch.zeros(4_000_000, 2)), X, check=False)
    assert path.stat().st_size < 20_000
    for loaded in both_ways(path):
        assert [loaded(X).tolist() for _ in range(2)] == [[[1, 1], [2, 2]], [[1, 1], [3, 3]]]


def test_negative_zeros_are_kept():
    path = exported(module_of(lambda self, x: x[:1] / self.zeros, zeros=-torch.zeros(5000)), X)
    assert np.isneginf(modelrun.load(path)(X)).all()


class Switch(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x + 1 if self.training else x * 10


def test_eval_reaches_the_modules_below(tmp_path):
    path = tmp_path / "model.pt"
    torch.jit.script(nn.Sequential(Switch(), nn.Sequential(Switch()))).save(path)
    for loaded in both_ways(path):
        assert loaded(X).tolist() == [3, 3]
        loaded.get_submodule("1").eval()
        assert loaded.training and loaded(X).tolist() == [20, 20]
        assert loaded.eval() is loaded and not loaded.training and loaded(X).tolist() == [100, 100]
    np.save(tmp_path / "x.npy", X)
    subprocess.run(["modelrun", path, "--input", "x.npy", "--eval", "-o", "y.npy"], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "y.npy").tolist() == [100, 100]


class OwnNames(nn.Module):
    @torch.jit.export
    def save(self) -> int:
        return 7

    def forward(self, x: Tensor) -> Tensor:
        return x


def test_a_model_keeps_its_own_method_of_the_same_name(tmp_path):
    loaded = modelrun.load(converted(torch.jit.script(OwnNames())))
    assert loaded.save() == 7
    modelrun.Module.save(loaded, tmp_path / "again.pkg")
    assert modelrun.load(tmp_path / "again.pkg").save() == 7


def test_version_2_always_loads_and_gives_the_same_values():
    """The file was written by the release that brought the version in, and is never made again."""
    for loaded in both_ways(ROOT / "tests/fixtures/format_v2.pkg"):
        assert loaded.metadata == {"purpose": "format version 2", "binary": BINARY}
        assert loaded.dtype == "float64" and loaded.mask.shape == (5000,) and not loaded.mask.any()
        result = loaded(np.float32([1, 2]))
        assert (result.dtype, result.tolist()) == (np.float64, [5.5, 10.5])
        assert loaded.count("b") == (7, {"seen": ["start", "a", "b"], "none": []})


def test_version_1_can_be_saved_as_the_newest():
    again = modelrun.load(saved(modelrun.load(VERSION_1)))
    assert again(np.float32([1, 2])).tolist() == [5.5, 10.5]
    assert zipfile.ZipFile(io.BytesIO(saved(again))).testzip() is None
