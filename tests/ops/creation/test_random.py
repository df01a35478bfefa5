import pytest
import torch
from ops.harness import HAS_RECENT_TORCH, torch_operator
from ops.harness import call as run
from ops.rows import channels_last, distinct, refused, row, table

HALVES = [torch.float16, torch.bfloat16] if HAS_RECENT_TORCH else []
X = distinct(5, 7)
CHANCES = X.sigmoid()


def draw(name, /, *args, **kwargs):
    return pytest.param(f"aten::{name}", args, kwargs, id=name)


@pytest.mark.parametrize(
    ("name", "args", "kwargs"),
    [
        *[
            draw(name, [count], dtype=dtype)
            for name in ["rand", "randn"]
            for count in [0, 5, 16, 41]
            for dtype in [torch.float32, torch.float64, torch.complex64, *HALVES]
        ],
        *[draw(name, channels_last(2, 3, 2, 2)) for name in ["rand_like", "randn_like"]],
        *[draw("randint", high, [9]) for high in [10, 2**30, 2**40]],
        draw("randint.low", -(2**62), 2**62, [9]),
        draw("randint_like.low_dtype", X, -3, 4),
        draw("randperm", 50),
        *[draw("random_", X.to(dtype)) for dtype in [torch.float32, torch.int64, torch.int16, torch.bool]],
        draw("random_.from", X, 5, None),
        draw("uniform_", X.T, -2.0, 3.0),
        draw("normal_", X, 1.0, 2.0),
        draw("normal.Tensor_Tensor", X, CHANCES),
        draw("normal.Tensor_float", X, 3.0),
        draw("normal.float_Tensor", 3.0, CHANCES),
        draw("normal.float_float", 1.0, 3.0, [4]),
        *[draw(name, X) for name in ["exponential_", "cauchy_", "log_normal_"]],
        draw("geometric_", X, 0.3),
        *[draw("bernoulli", chances) for chances in [CHANCES, CHANCES.double().T]],
        draw("bernoulli_.Tensor", X, CHANCES[0]),
        draw("bernoulli_.float", X, 0.3),
        *[draw("multinomial", CHANCES, count, again) for count in [1, 4] for again in [False, True]],
        *[
            draw(f"{kind}dropout{suffix}", distinct(4, 5, 3), p, True)
            for kind in ["", "feature_", "alpha_", "feature_alpha_"]
            for suffix, p in [("", 0.4), ("_", 0.4), ("", 1.0)]
        ],
        draw("native_dropout", X, 0.4, True),
    ],
)
def test_a_seed_gives_the_numbers_that_pytorch_draws(name, args, kwargs):
    def twice(function):
        return [function(*[a.clone() if torch.is_tensor(a) else a for a in args], **kwargs) for _ in range(2)]

    torch.manual_seed(2**40 + 7)
    run("aten::manual_seed", 2**40 + 7)
    torch.testing.assert_close(twice(lambda *a, **k: run(name, *a, **k)), twice(torch_operator(name)))


@table(
    *[
        row(name, X, 0.5, False)
        for name in ["dropout", "dropout_", "feature_dropout", "alpha_dropout", "native_dropout"]
    ],
    refused("dropout", X, 1.5, False),
    refused("randint", 0, [2]),
    refused("randint", 300, [2], dtype=torch.uint8),
    refused("randperm", -1),
    refused("rand", [2], dtype=torch.int64),
    refused("uniform_", X, 1.0, 0.0),
    refused("normal_", X, 0.0, -1.0),
    refused("bernoulli", X),
    refused("multinomial", X, 1),
    refused("multinomial", torch.zeros(3), 1),
    refused("multinomial", CHANCES, 8),
)
def test_calls_that_draw_nothing(call):
    call()
