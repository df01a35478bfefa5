"""Files with dynamically quantized layers, as speech toolkits ship them."""

import modelrun
import pytest
import torch
from modelrun.converter.tensors import to_torch
from scripting import both_ways, saved
from torch import nn
from torch.ao import quantization

pytestmark = pytest.mark.filterwarnings("ignore")


class Speech(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(40, 32, 2, batch_first=True, bidirectional=True)
        self.gru = nn.GRU(64, 32)
        self.lstm_cell = nn.LSTMCell(40, 16)
        self.gru_cell = nn.GRUCell(40, 16)
        self.head = nn.Sequential(nn.Linear(40, 64), nn.ReLU(), nn.Linear(64, 10, bias=False))

    def forward(self, x):
        packed = nn.utils.rnn.pack_padded_sequence(x, torch.tensor([9, 7, 2]), batch_first=True)
        states = self.gru(self.lstm(x)[0])[0], self.lstm(packed)[0].data
        return states + (self.lstm_cell(x[0])[0], self.gru_cell(x[0]), self.head(x))


SCHEMES = {
    "for each tensor": {},
    "for each row": {"qconfig_spec": {nn.Linear: quantization.per_channel_dynamic_qconfig}},
    "float16": {"dtype": torch.float16},
}


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("frozen", [False, True])
def test_results_are_within_pytorchs_own_error(scheme, frozen, tmp_path):
    exact = Speech().eval()
    program = torch.jit.script(quantization.quantize_dynamic(exact, **SCHEMES[scheme]).eval())
    program = torch.jit.freeze(program) if frozen else program
    x = torch.randn(3, 9, 40)
    optimized, plain = (to_torch(module(x)) for module in both_ways(program, tmp_path))
    for rounded, unrounded, theirs, truth in zip(optimized, plain, program(x), exact(x), strict=True):
        bound = (theirs - truth).norm() + 1e-5 * truth.norm()
        assert (unrounded - theirs).norm() <= bound
        # The int8 kernels round activations their own way, so the two errors are independent.
        assert (rounded - truth).norm() <= bound


@pytest.mark.parametrize("frozen", [False, True])
def test_a_linear_layer_is_packed_once(frozen):
    program = torch.jit.script(quantization.quantize_dynamic(nn.Sequential(nn.Linear(64, 64))).eval())
    graph = modelrun.load(saved(torch.jit.freeze(program) if frozen else program)).forward.optimized_graph
    assert "modelrun::packed_linear" in graph and "aten::linear" not in graph


def test_a_quantized_model_for_phones_is_refused():
    program = torch.jit.script(quantization.quantize_dynamic(nn.Sequential(nn.Linear(4, 4))))
    program._c._register_attribute("mobile_optimized", torch._C.BoolType.get(), True)
    with pytest.raises(modelrun.Error, match="quantized and mobile-optimised"):
        modelrun.load(saved(program))


def test_a_statically_quantized_model_is_refused():
    module = nn.Sequential(quantization.QuantStub(), nn.Linear(4, 4), quantization.DeQuantStub()).eval()
    module.qconfig = quantization.get_default_qconfig()
    module = quantization.prepare(module)
    module(torch.randn(8, 4))
    with pytest.raises(modelrun.Error, match="statically quantized"):
        modelrun.load(saved(torch.jit.script(quantization.convert(module))))
