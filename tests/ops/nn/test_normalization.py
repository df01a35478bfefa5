import itertools
import math

import pytest
import torch
from ops.harness import call, check, check_error
from ops.samples import FLOATS, channels_last, sample

MASKED = torch.tensor([[0, -math.inf, 1], [-math.inf] * 3, [math.nan, 0, 1], [math.inf, 0, 1], [1e30, -1e30, 0]])


def channel_parameters(channels, dtype=torch.float32):
    """Weight, bias, running mean and running variance."""
    weight, bias, mean, spread = (sample(channels, dtype=dtype, seed=seed) for seed in range(1, 5))
    return weight, bias, mean, spread.abs() + 0.5


@pytest.mark.parametrize("name", ["softmax.int", "log_softmax.int", "_safe_softmax"])
def test_softmax(name):
    for dtype, dim in itertools.product(FLOATS, [0, 1, -1]):
        check(f"aten::{name}", sample(3, 5, 37, dtype=dtype), dim)
    for x in MASKED, MASKED.double():
        check(f"aten::{name}", x, 1)
        check(f"aten::{name}", x.t().contiguous(), 0)
    check(f"aten::{name}", sample(40, 5000), 1)
    check(f"aten::{name}", sample(3, 4, dtype=torch.int64), 1, torch.float32)
    check(f"aten::{name}", torch.tensor(3.0), 0)
    check(f"aten::{name}", torch.empty(2, 0), 1)
    check_error(f"aten::{name}", sample(3), 1, match="out of range")
    check_error(f"aten::{name}", torch.arange(3), 0, match="not implemented")


@pytest.mark.parametrize("dtype", FLOATS)
def test_layer_and_rms_norm(dtype):
    x = sample(2, 5, 37, dtype=dtype)
    weight, bias, _, _ = channel_parameters(37, dtype)
    check("aten::layer_norm", x, [37], weight, bias)
    check("aten::layer_norm", x.transpose(0, 1), [2, 37])
    check("aten::native_layer_norm", x, [37], None, bias, 1e-3)
    check("aten::rms_norm", x, [37], weight, 1e-6)
    check("aten::rms_norm", x * 1e-3, [5, 37])
    check("aten::layer_norm", x[:0], [37])


def test_half_input_with_float_parameters():
    x = sample(4, 6, 3, dtype=torch.bfloat16)
    check("aten::native_layer_norm", x, [3], *channel_parameters(3)[:2], 1e-5)
    check("aten::batch_norm", x, *channel_parameters(6), False, 0.1, 1e-5, False)


def test_a_large_mean_does_not_cancel_the_variance():
    x = sample(2, 4, 768) + 1000
    exact = torch.nn.functional.layer_norm(x.double(), [4, 768])
    torch.testing.assert_close(call("aten::layer_norm", x, [4, 768]).double(), exact, rtol=0, atol=2e-4)
    torch.testing.assert_close(call("aten::group_norm", x, 1).double(), exact, rtol=0, atol=2e-4)


@pytest.mark.parametrize("layout", [torch.Tensor.contiguous, channels_last])
@pytest.mark.parametrize("sizes", [(5, 6), (2, 6, 7), (2, 6, 5, 9), (2, 6, 2, 3, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_channel_norms(layout, sizes, dtype):
    x = layout(sample(*sizes, dtype=dtype))
    weight, bias, mean, variance = parameters = channel_parameters(6, dtype)
    for training in False, True:
        check("aten::batch_norm", x, *parameters, training, 0.1, 1e-5, False)
        check("aten::_native_batch_norm_legit", x, None, None, mean, variance, training, 0.1, 1e-5)
        if x.dim() > 2:
            # PyTorch makes a channels-last input contiguous here.
            check("aten::instance_norm", x, *parameters, training, 0.1, 1e-5, False, strides=x.is_contiguous())
    check("aten::_native_batch_norm_legit.no_stats", x, weight, None, True, 0.1, 1e-5)
    check("aten::_native_batch_norm_legit_no_training", x, *parameters, 0.1, 1e-5)
    check("aten::_batch_norm_no_update", x, *parameters, 0.1, 1e-5)
    check("aten::group_norm", x, 2, weight, bias)
    check(
        "aten::native_group_norm", x.contiguous(), None, bias, len(x), 6, x[0, 0].numel(), 2, 1e-5, noncontiguous=False
    )


def test_empty_batch():
    x = torch.empty(0, 4, 3, 3)
    check("aten::batch_norm", x, *channel_parameters(4), False, 0.1, 1e-5, False)
    check("aten::group_norm", x, 2)
    check("aten::batch_norm", torch.empty(0), *channel_parameters(1), False, 0.1, 1e-5, False)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("layer_norm", (sample(2, 3), [2]), r"expected input with shape \[\*, 2\]"),
        ("layer_norm", (sample(2, 3), []), "at least 1-dimensional"),
        ("layer_norm", (sample(2, 3), [3], sample(4)), "same shape as normalized_shape"),
        ("layer_norm", (sample(2, 3), [3], sample(3, dtype=torch.float64)), "dtype"),
        ("layer_norm", (torch.arange(3), [3]), "not implemented"),
        ("group_norm", (sample(2, 6), 4), "divisible"),
        ("group_norm", (sample(6), 2), "at least 2 dimensions"),
        ("batch_norm", (sample(2, 3), *channel_parameters(4), False, 0.1, 1e-5, False), "should contain 3 elements"),
        ("batch_norm", (sample(2, 3), None, None, None, None, False, 0.1, 1e-5, False), "must be defined"),
    ],
)
def test_refusal(name, args, message):
    check_error(f"aten::{name}", *args, match=message)
