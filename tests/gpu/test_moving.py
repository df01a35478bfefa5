"""to(device), the errors of mixing devices, DLPack and the command line."""

import contextlib
import ctypes
import pickle
import subprocess
from pathlib import Path

import modelrun
import numpy as np
import pytest
import torch
from gpu.moving import assert_close, on_gpu, to_gpu, to_host
from torch import nn

pytestmark = pytest.mark.gpu
MODELS = Path(__file__).parents[2] / "models"


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(1024, 256)
        self.output = nn.Linear(256, 1024)
        self.output.weight = self.embedding.weight
        self.register_buffer("order", torch.tensor([2, 0]))

    def forward(self, tokens):
        return self.output(self.embedding(tokens[self.order]))


def devices_of(module):
    return {tensor.device for tensor in module.parameters() + module.buffers()}


def test_every_tensor_goes_there_and_back_with_its_ties(tmp_path, growth):
    module, tokens = Tied(), torch.tensor([5, 6, 7])
    expected = module(tokens).detach()
    loaded = on_gpu(module, tmp_path)
    assert loaded.device == "cuda:0" and devices_of(loaded) == {"cuda:0"}
    assert loaded.embedding.weight.data_ptr() == loaded.output.weight.data_ptr()
    assert 2**20 <= growth()["bytes_in_use"] < 1.2 * 2**20
    for _ in range(3):
        assert_close(loaded(to_gpu(tokens)), expected, atol=1e-4, rtol=1e-5)

    loaded.to("cpu")
    assert loaded.device == "cpu" and devices_of(loaded) == {"cpu"}
    assert np.shares_memory(loaded.embedding.weight, loaded.output.weight)
    assert growth()["bytes_in_use"] <= -(2**20)
    assert_close(loaded(tokens), expected, atol=1e-4, rtol=1e-5)


def test_the_dtype_may_change_before_or_after_the_device(tmp_path):
    module, tokens = Tied(), torch.tensor([5, 6, 7])
    loaded = on_gpu(module, tmp_path).to("float64")
    assert loaded.order.dtype == "int64"
    assert_close(pickle.loads(pickle.dumps(loaded))(to_gpu(tokens)), module.double()(tokens).detach())
    assert_close(loaded(to_gpu(tokens)), module(tokens).detach())


def test_tensors_that_a_method_makes_follow_the_module(tmp_path):
    def add_range(x):
        return x + torch.arange(3, device=x.device) + torch.zeros(3) + torch.tensor([0.0, 0.0, 0.0])

    result = on_gpu(add_range, tmp_path)(to_gpu(torch.ones(3)))
    assert result.device == "cuda:0"
    assert_close(result, torch.tensor([1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    "name",
    [
        "add.Tensor",
        "mm",
        "matmul",
        "linear",
        "conv1d",
        "kron",
        "cdist",
        "prelu",
        "cosine_similarity",
        "searchsorted.Tensor",
    ],
)
def test_operands_on_two_devices_are_an_error_that_names_both(name):
    host = torch.ones(2, 2, 2) if name == "conv1d" else torch.ones(2, 2)
    for operands in ((host, to_gpu(host)), (to_gpu(host), host)):
        with pytest.raises(modelrun.Error, match=r"two devices, (cpu and cuda:0|cuda:0 and cpu)"):
            modelrun.call_op(f"aten::{name}", *operands)


def test_numbers_and_indices_may_stay_on_the_host():
    x = to_gpu(torch.tensor([1.0, 2.0, 3.0]))
    assert_close(modelrun.call_op("aten::mul.Tensor", x, torch.tensor(2.0)), torch.tensor([2.0, 4.0, 6.0]))
    assert_close(modelrun.call_op("aten::index.Tensor", x, [torch.tensor([2, 0])]), torch.tensor([3.0, 1.0]))


def test_an_input_that_was_left_behind_is_named():
    module = modelrun.load(MODELS / "digits.pkg").to("cuda")
    with pytest.raises(modelrun.Error, match="to be on cuda:0, as the module is, but it is on cpu"):
        module(np.load(MODELS / "digit.npy"))


def test_a_gpu_that_does_not_exist_is_an_error_that_changes_nothing():
    module = modelrun.load(MODELS / "digits.pkg")
    with pytest.raises(modelrun.Error, match="cannot use cuda:99: the last GPU is"):
        module.to("cuda:99")
    assert devices_of(module) == {"cpu"}


def test_a_second_gpu(tmp_path):
    if modelrun.device_count() < 2:
        pytest.skip("needs two GPUs")
    module, tokens = Tied(), torch.tensor([5, 6, 7])
    loaded = on_gpu(module, tmp_path).to("cuda:1")
    assert devices_of(loaded) == {"cuda:1"}
    for _ in range(3):
        assert_close(loaded(to_gpu(tokens, "cuda:1")), module(tokens).detach(), atol=1e-4, rtol=1e-5)
    with pytest.raises(modelrun.Error, match="cuda:0 and cuda:1"):
        modelrun.call_op("aten::add.Tensor", to_gpu(tokens), to_gpu(tokens, "cuda:1"))


def test_running_out_of_memory_is_an_error_after_which_the_module_works(tmp_path):
    def make(count: int):
        return torch.ones(count).sum()

    loaded = on_gpu(make, tmp_path)
    with pytest.raises(modelrun.Error, match="out of memory on cuda:0"):
        loaded(2**40)
    assert to_host(loaded(3)) == 3


def test_gradients_flow_on_the_gpu():
    x = to_gpu(torch.tensor([1.0, 2.0])).requires_grad_()
    modelrun.call_op("aten::sum", modelrun.call_op("aten::mul.Tensor", x, x)).backward()
    assert_close(x.grad, torch.tensor([2.0, 4.0]))


def test_dlpack_takes_a_gpu_tensor_in_place_behind_its_producers_work():
    class Producer:
        def __init__(self, tensor):
            self.tensor, self.__dlpack_device__ = tensor, tensor.__dlpack_device__

        def __dlpack__(self, *, stream, max_version):
            self.stream = stream
            return self.tensor.__dlpack__(max_version=max_version)

    producer = Producer(to_gpu(torch.ones(3)))
    taken = modelrun.Tensor(producer)
    assert (taken.device, taken.data_ptr(), producer.stream) == ("cuda:0", producer.tensor.data_ptr(), 1)


def test_a_tensor_on_pytorchs_other_gpu_is_exported_with_that_gpu_current(monkeypatch):
    current = [0]

    @contextlib.contextmanager
    def device(index):
        current.append(index)
        yield
        current.pop()

    class LikePyTorchs:
        detach = resolve_conj = resolve_neg = lambda self: self

        def __dlpack_device__(self):
            return 2, 1

        def __dlpack__(self, *, stream, max_version):
            assert current == [0, 1]
            return to_gpu(torch.ones(3)).__dlpack__(max_version=max_version)

    monkeypatch.setattr(torch.cuda, "device", device)
    assert modelrun.Tensor(LikePyTorchs()).shape == (3,)
    assert current == [0]


@pytest.mark.parametrize(("options", "is_copy"), [({}, False), ({"copy": True}, True), ({"dl_device": (1, 0)}, True)])
def test_dlpack_flags_a_copy(options, is_copy):
    capsule = to_gpu(torch.ones(3)).__dlpack__(max_version=(1, 0), **options)
    pointer_in = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_uint64), ctypes.py_object, ctypes.c_char_p)
    words = pointer_in(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    # The flags follow the version, the context and the deleter.
    assert words[3] == (2 if is_copy else 0)


@pytest.fixture
def pytorch_cuda(request):
    if request.config.getoption("device") != "cuda" or not torch.cuda.is_available():
        pytest.skip("needs PyTorch with a GPU")


def test_pytorch_shares_tensors_both_ways(pytorch_cuda):
    theirs = torch.arange(6.0, device="cuda").view(2, 3).t()
    assert modelrun.Tensor(theirs).data_ptr() == theirs.data_ptr()
    ours = modelrun.call_op("aten::neg", theirs)
    shared = torch.from_dlpack(ours)
    assert shared.is_cuda and shared.data_ptr() == ours.data_ptr()
    torch.testing.assert_close(shared, -theirs)


def test_a_call_waits_for_pytorchs_pending_work(pytorch_cuda):
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            late = torch.zeros(1000, device="cuda")
            torch.cuda._sleep(200_000_000)
            assert to_host(modelrun.call_op("aten::sum", late.add_(1))) == 1000


def test_the_command_line_moves_its_inputs_and_outputs(tmp_path):
    command = ["modelrun", MODELS / "digits.pkg", "--input", MODELS / "digit.npy", "--output"]
    for device in ("cpu", "cuda"):
        subprocess.run([*command, tmp_path / f"{device}.npy", "--device", device], check=True)
    np.testing.assert_allclose(np.load(tmp_path / "cuda.npy"), np.load(tmp_path / "cpu.npy"), rtol=1e-4, atol=1e-5)
    for options in (["--top", "3"], ["--json"], []):
        printed = subprocess.run([*command[:-1], "--device", "cuda", *options], check=True, capture_output=True)
        assert printed.stdout


def test_the_profile_shows_a_trip_through_the_cpu(tmp_path):
    def running_maximum(x):
        return x.relu().cummax(0)[0]

    on_gpu(running_maximum, tmp_path)
    np.save(tmp_path / "x.npy", np.ones(3, np.float32))
    command = ["modelrun", "m.pkg", "--input", "x.npy", "--device", "cuda", "--profile", "trace.json"]
    lines = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout.splitlines()
    assert [line.split()[0] for line in lines if "through the CPU" in line] == ["aten::cummax"]
