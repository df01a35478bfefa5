"""Archives as people have them, and as nobody should."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import modelrun
import numpy as np
import pytest
import torch
from exporting import assert_same
from scripting import archive_of, edited, saved
from torch import Tensor, nn

X = torch.linspace(-1, 1, 8).reshape(2, 4)
EXTRA = {"config.json": b'{"a": 1}', "folder/table.bin": bytes(range(256))}


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout())


def command(*words):
    return subprocess.run(["modelrun", *words], capture_output=True, text=True)


def test_a_file_runs_and_converts_with_no_torch(tmp_path):
    eager = network()
    torch.jit.script(eager).save(tmp_path / "model.anything", _extra_files=EXTRA)
    np.save(tmp_path / "x.npy", X)
    program = """
import sys
sys.modules["torch"] = None
import modelrun, numpy as np
from modelrun.converter.__main__ import main
assert main(["model.anything", "-o", "m.pkg", "--eval", "--metadata", "licence=MIT"]) == 0
x = np.load("x.npy")
np.save("y.npy", [modelrun.load("model.anything").eval()(x), modelrun.load("m.pkg")(x)])
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)
    expected = eager.eval()(X).detach()
    assert_same(np.load(tmp_path / "y.npy"), torch.stack([expected, expected]))
    for name in ("model.anything", "m.pkg"):
        notes = modelrun.load(tmp_path / name).metadata
        assert (notes["config.json"], notes["folder/table.bin"]) == ('{"a": 1}', EXTRA["folder/table.bin"])

    run = [tmp_path / "model.anything", "--input", tmp_path / "x.npy", "--output", tmp_path / "z.npy"]
    assert "--eval" in command(*run).stderr
    assert command(*run, "--eval").returncode == 0
    assert_same(np.load(tmp_path / "z.npy"), expected)


@pytest.mark.filterwarnings("ignore")
def test_a_file_for_the_mobile_interpreter():
    program = torch.jit.script(network().eval())
    assert_same(modelrun.load(program._save_to_buffer_for_lite_interpreter())(X), program(X))


@pytest.mark.parametrize("compression", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_file_that_was_zipped_again(compression):
    program = torch.jit.script(network().eval())
    assert_same(modelrun.load(edited(saved(program), lambda _, data: data, compression))(X), program(X))


def test_a_trace_from_a_gpu():
    class Offset(nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.ones(4, device=x.device)

    def on_gpu(name, data):
        if name.endswith(".py"):
            return data.replace(b'"cpu"', b'"cuda:0"')
        return data.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0") if name.endswith("data.pkl") else data

    eager = Offset(4, 4)
    assert_same(modelrun.load(edited(saved(torch.jit.trace(eager, X)), on_gpu))(X), eager(X))


@pytest.mark.parametrize("version", [3, 4, 5, 8, 9, 10])
def test_what_operators_meant_in_each_version(version):
    spaced = ["torch.linspace(0, 1)"] * (version < 8) + ["torch.logspace(0, 1)"] * (version < 9)
    results = ["torch.div(a, b)", "torch.div(a, 2)", "torch.div(a, 2.)", "torch.full([2], 7)", *spaced]
    code = f"def forward(self, a: Tensor, b: Tensor) -> List[Tensor]:\n  return [{', '.join(results)}]"
    file = archive_of(code, version=version)
    for b in (torch.tensor([2, -2]), torch.tensor([2.0, 4.0])):
        arguments = torch.tensor([7, 7]), b
        assert_same(modelrun.load(file)(*arguments), torch.jit.load(io.BytesIO(file))(*arguments))


class Restored(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = X.clone()
        self.doubled = X * 2

    @torch.jit.export
    def __getstate__(self):
        return self.weight, self.training

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, bool]):
        self.weight = state[0]
        self.doubled = state[0] * 2
        self.training = state[1]

    def forward(self, x: Tensor):
        return x * self.weight + self.doubled


def test_setstate_runs_at_load():
    eager = nn.Sequential(Restored(), nn.Tanh())
    assert_same(modelrun.load(saved(torch.jit.script(eager)))(X), eager(X))


def test_setstate_has_a_limit_on_its_memory():
    code = "def __setstate__(self, state: Dict[str, int]) -> NoneType:\n  x = torch.rand([1 << 30])\n  print(x)"
    with pytest.raises(modelrun.Error, match=r"__setstate__.*memory"):
        modelrun.load(archive_of(code))


SOMETIMES = """
def forward(self, x: Tensor, border: bool) -> Tensor:
  if border:
    y = (ops.custom.exchange(x, 3))[0]
  else:
    y = torch.neg(x)
  return torch.add(y, 1)
"""


def test_an_unknown_operator_is_an_error_only_when_reached(tmp_path):
    (tmp_path / "m.pt").write_bytes(archive_of(SOMETIMES))
    with pytest.warns(UserWarning, match="custom::exchange"):
        modelrun.convert(tmp_path / "m.pt", tmp_path / "m.pkg")
    for name in ("m.pt", "m.pkg"):
        for optimize in (True, False):
            module = modelrun.load(tmp_path / name, optimize=optimize)
            with pytest.raises(modelrun.Error, match=r"(?s)custom::exchange is not registered.*--load-ops"):
                module(X, True)
            assert_same(module(X, False), 1 - X)
        assert "custom::exchange at code/__torch__.py" in command("verify", tmp_path / name).stdout
    report = json.loads(command("verify", tmp_path / "m.pt", "--json").stdout)
    assert (report["ok"], report["missing_operators"]) == (True, ["custom::exchange"])


def test_an_unknown_operator_that_every_call_reaches_fails_at_load():
    with pytest.raises(modelrun.Error, match="custom::exchange"):
        modelrun.load(archive_of(SOMETIMES.replace("torch.neg(x)", "ops.custom.exchange(x, 4)")))


def test_a_pickle_cannot_run_anything(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(modelrun.Error, match=r"mkdir.*never run"):
        modelrun.load(archive_of(SOMETIMES, data=pickle.dumps(Payload(), 2)))
    assert not list(tmp_path.iterdir())


def doubling(count):
    """Pickles a tuple of 2**count leaves in a few bytes."""
    return b"N" + b"q\x00h\x00\x86" * count


def returning(expression):
    return f"def forward(self, x: Tensor) -> Any:\n  return {expression}"


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (archive_of(SOMETIMES, version=11), "version 11"),
        (archive_of("def forward(self, x: Tensor) -> Tensor:\n  return (x"), r"code/__torch__.py', line \d"),
        (archive_of(returning("(" * 5000 + "x" + ")" * 5000)), "nested over"),
        (archive_of(returning("x" + " + x" * 5000)), "nested over"),
        (archive_of(returning("y")), "'y' is not a value"),
        (archive_of(returning("torch.add(x, 'a')")), r"no overload of aten::add takes \(Tensor, str\)"),
        (archive_of("def forward(self, x: Any) -> Any:\n" + "  x = (x, x)\n" * 50 + "  return x"), "a type has more"),
        (archive_of(SOMETIMES, data=b"\x80\x02c__torch__\nM\n)"), "truncated"),
        (archive_of(SOMETIMES, data=b"\x80\x02]q\x00h\x00a."), "holds itself"),
        (archive_of(SOMETIMES, data=b"\x80\x02N" + b"\x85" * 5000 + b"."), "nested over"),
        (archive_of(SOMETIMES, data=b"\x80\x02}" + doubling(60) + b"Ns."), "describes more than"),
        (archive_of(SOMETIMES, data=b"\x80\x02N."), "does not hold a module"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(file, message):
    with pytest.raises(modelrun.Error, match=message):
        modelrun.load(file)


def test_a_storage_that_is_too_short_is_refused():
    file = edited(saved(torch.jit.script(nn.Linear(4, 4))), lambda name, data: data[:8] if "/data/" in name else data)
    with pytest.raises(modelrun.Error, match="storage"):
        modelrun.load(file)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("__torch__.torch.classes.quantized\nConv2dPackedParamsBase", "quantized"),
        ("__torch__.torch.classes.xnnpack\nConv2dOpContext", "mobile-optimised"),
        ("__torch__.torch.classes.mine\nQueue", r"C\+\+ class"),
    ],
)
def test_what_cannot_run_is_refused_by_name(name, message):
    with pytest.raises(modelrun.Error, match=message):
        modelrun.load(archive_of(SOMETIMES, data=f"\x80\x02c{name}\n.".encode("latin-1")))
