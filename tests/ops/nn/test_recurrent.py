import modelrun
import pytest
import torch
from ops.harness import call, check, check_error
from ops.images import noise
from torch import nn

KINDS = ["lstm", "gru", "rnn_tanh", "rnn_relu"]


def network(kind, batch, units, layers=2, bidirectional=False, bias=True, dtype=torch.float32, **options):
    """The arguments from `hx` to `bidirectional`, for inputs of 5 features."""
    torch.manual_seed(0)
    layer = {"lstm": nn.LSTM, "gru": nn.GRU}.get(kind, nn.RNN)
    module = layer(5, units, layers, bias=bias, bidirectional=bidirectional, dtype=dtype, **options)
    count = layers * (2 if bidirectional else 1)
    state = noise(count, batch, options.get("proj_size", units), dtype=dtype)
    if kind == "lstm":
        state = [state, noise(count, batch, units, dtype=dtype, seed=1)]
    return state, [weight.detach() for weight in module.parameters()], bias, layers, 0.0, False, bidirectional


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    ("batch", "units", "bidirectional"), [(1, 7, False), (3, 70, True), (9, 20, False), (2, 330, True)]
)
def test_padded_and_packed(kind, dtype, batch, units, bidirectional):
    arguments = network(kind, batch, units, bidirectional=bidirectional, bias=units != 20, dtype=dtype)
    x = noise(batch, 6, 5, dtype=dtype)
    check(f"aten::{kind}.input", x, *arguments, True, noncontiguous=units < 100)
    packed = nn.utils.rnn.pack_padded_sequence(x, [6, 4, 4, 4, 3, 2, 1, 1, 1][:batch], batch_first=True)
    check(f"aten::{kind}.data", packed.data, packed.batch_sizes, *arguments, noncontiguous=units < 100)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("units", "projection"), [(9, 4), (400, 130)])
def test_projections(dtype, units, projection):
    arguments = network("lstm", 2, units, bidirectional=True, dtype=dtype, proj_size=projection)
    check("aten::lstm.input", noise(4, 2, 5, dtype=dtype), *arguments, False, noncontiguous=False)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bias", [False, True])
def test_cells(kind, bias):
    state, weights, *_ = network(kind, 3, 21, layers=1, bias=bias)
    state = [each[0] for each in state] if kind == "lstm" else state[0]
    x = noise(3, 5)
    x[1, 2] = torch.nan
    check(f"aten::{kind}_cell", x, state, *weights)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types_compute_in_float32(dtype):
    state, weights, *rest = network("gru", 2, 9, dtype=dtype)
    x = noise(4, 2, 5, dtype=dtype)
    expected = torch.gru(x.float(), state.float(), [each.float() for each in weights], *rest, False)
    torch.testing.assert_close(
        list(call("aten::gru.input", x, state, weights, *rest, False)), [each.to(dtype) for each in expected]
    )


def test_empty_batch():
    check("aten::gru.input", noise(4, 0, 5), *network("gru", 0, 3), False)


@pytest.mark.parametrize("batch_first", [False, True])
def test_packing(batch_first):
    packed = check("aten::_pack_padded_sequence", noise(5, 5, 2, 3), torch.tensor([4, 4, 2, 1, 1]), batch_first)
    for total_length in (-1, 7):
        check("aten::_pad_packed_sequence", *packed, batch_first, 1.5, total_length)
    for side in ("left", "right"):
        check("aten::pad_sequence", [noise(2, 3), noise(0, 3), noise(4, 3)], batch_first, -1.0, side)


def test_refusals():
    state, weights, *rest = network("gru", 2, 4)
    check_error("aten::gru.input", noise(3, 2, 6), state, weights, *rest, False, match="input weight")
    check_error("aten::gru.input", noise(3, 3, 5), state, weights, *rest, False, match="hidden size")
    check_error("aten::gru.input", noise(0, 2, 5), state, weights, *rest, False, match="sequence length")
    check_error("aten::gru.input", noise(3, 2, 5), state, weights[:-1], *rest, False, match="number of RNN parameters")
    check_error("aten::gru.input", noise(3, 2, 5).double(), state, weights, *rest, False, match="dtype")
    check_error("aten::_pack_padded_sequence", noise(3, 2, 1), torch.tensor([1, 2]), False, match="sorted")
    with pytest.raises(modelrun.Error, match="add up to 6"):
        call("aten::gru.data", noise(3, 5), torch.tensor([2, 2, 2]), state, weights, *rest)
