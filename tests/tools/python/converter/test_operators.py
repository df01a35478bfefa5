"""How traced operators reach the runtime: whole, replaced, or not at all."""

import inspect

import modelrun
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from exporting import assert_like_eager, assert_same, both_ways, converted, exported, module_of
from modelrun.converter.export import operators
from torch import nn
from torch._higher_order_ops import map as map_rows
from torch._higher_order_ops import scan, while_loop
from torch.export import Dim

NAN, INF = float("nan"), float("inf")


def next_line():
    return f"test_operators.py:{inspect.currentframe().f_back.f_lineno + 1}"


@pytest.fixture
def without(monkeypatch):
    """Makes the converter believe that the runtime lacks some operators."""

    def remove(*names):
        registered = operators.has_operator
        monkeypatch.setattr(operators, "has_operator", lambda name: name not in names and registered(name))

    return remove


def write_through_a_view(self, x):
    y = x.clone()
    y.view(2, 2)[:, 1] = 9
    return y


def attend(self, values, mask):
    zeros = torch.zeros(1, 1, 2, 1)
    return F.scaled_dot_product_attention(zeros, zeros, values, mask).flatten(), torch.full((1,), -INF).softmax(0)


def relus(self, x):
    return x.relu(), F.conv2d(x.view(1, 1, 1, 3), torch.ones(1, 1, 1, 1)).relu().flatten()


def pools(self, x):
    return F.max_pool1d(x, 2, 2, 1, ceil_mode=True)[0], F.avg_pool1d(2 * x, 2, 2, ceil_mode=True)[0]


KNOWN_FAULTS = {
    "write through a view": (write_through_a_view, [[1, 2, 3, 4]], [[1, 9, 3, 9]]),
    "NaN in ReLU": (relus, [[NAN, -1, 2]], [[NAN, 0, 2]] * 2),
    "NaN in pooling": (lambda self, x: F.max_pool1d(x, 2)[0], [[[1, NAN, -INF, -INF]]], [[NAN, -INF]]),
    "masked attention row": (attend, [[[[[2.0], [4.0]]]], [[True, True], [False, False]]], [[3.0, 0], [NAN]]),
    "ceil_mode": (pools, [[[1.0, 2, 3]]], [[1.0, 3], [3.0, 6]]),
    "wide integers": (
        lambda self, x, y: (x.cumsum(0), y.clamp(0, 10)),
        [[2**53, 1, 1], 2**32 + 1],
        [[2**53, 2**53 + 1, 2**53 + 2], 10],
    ),
    "floor division": (lambda self, x, y: (x // y, x % y), [[-9, 9], [4, -4]], [[-3, -3], [3, -3]]),
    "device literal": (lambda self, x: x + torch.arange(3, device=x.device), [[1, 1, 1]], [[1, 2, 3]]),
}


@pytest.mark.parametrize("name", KNOWN_FAULTS)
def test_faults_of_other_runtimes(name):
    forward, *values = KNOWN_FAULTS[name]
    args, expected = ([torch.tensor(each) for each in group] for group in values)
    for loaded in both_ways(exported(forward, *args)):
        assert_same(loaded(*args), tuple(expected) if len(expected) > 1 else expected[0], rtol=0, atol=0)


def test_input_strides_are_honoured():
    values = np.arange(6, dtype=np.float32).reshape(1, 2, 1, 3)
    layouts = np.asfortranarray(values), torch.from_numpy(values).contiguous(memory_format=torch.channels_last)
    for loaded in both_ways(exported(lambda self, x: (x + 10).contiguous().view(-1), values)):
        assert [loaded(x).tolist() for x in layouts] == [list(range(10, 16))] * 2


def test_an_empty_batch():
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4)).eval()
    assert_like_eager(model, *[(torch.randn(batch, 2, 5, 5),) for batch in (4, 0, 3, 4)], dynamic=[{0: Dim("batch")}])


def test_as_strided_sees_eagers_layout_or_is_refused():
    def forward(self, x):
        return F.conv2d(x, torch.ones(2, 2, 1, 1).cumsum(0)).as_strided((2, 2), (4, 1), 1), x.as_strided((2,), (3,), 1)

    assert_like_eager(forward, (torch.randn(1, 2, 2, 2),))
    with pytest.raises(modelrun.Error, match=r"as_strided.*contiguous copy"):
        exported(forward, torch.randn(2, 2, 2, 2)[1:])


@pytest.mark.parametrize(
    "layer", [nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True), nn.GRU(3, 4)], ids=["LSTM", "GRU"]
)
def test_recurrent_layers_take_any_length(layer):
    calls = [(torch.randn(*sizes, 3),) for sizes in ((2, 5), (1, 9), (6, 1))]
    assert_like_eager(layer.eval(), *calls, dynamic=[{0: Dim("first"), 1: Dim("second")}])


def test_a_transformer_encoder_that_is_the_whole_model_gives_zeros_for_padding():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 1).eval()
    inputs = {"src": torch.randn(1, 3, 4), "src_key_padding_mask": torch.tensor([[False, False, True]])}
    with torch.no_grad():
        assert_same(modelrun.load(exported(encoder, kwargs=inputs))(**inputs), encoder(**inputs))


def test_numbers_where_a_schema_wants_tensors():
    def forward(self, x, n):
        aten = torch.ops.aten
        return (
            n + 2.5,
            3 - n,
            n // 2,
            n.div(2, rounding_mode="trunc"),
            x * 3,
            aten.sub.Tensor(1, x),
            aten.mul.Tensor(x, 1j),
        )

    assert_like_eager(forward, (torch.randn(3), torch.tensor([-3, 4], dtype=torch.int16)))


def test_missing_operators_are_decomposed_at_any_size(without):
    without(
        "aten::hardswish",
        "aten::mse_loss",
        "aten::layer_norm",
        "aten::native_layer_norm",
        "aten::repeat_interleave.self_int",
    )

    def forward(self, x):
        return F.hardswish(x), F.mse_loss(x, x * 2), F.layer_norm(x, [3]), x.repeat_interleave(2, 0)

    path = assert_like_eager(forward, *[(torch.randn(rows, 3),) for rows in (4, 1, 7)], dynamic=[{0: Dim("rows")}])
    assert "aten::hardswish(" not in modelrun.load(path).forward.graph


def test_missing_in_place_and_out_forms_still_write(without):
    without("aten::tanh_", "aten::add.out", "aten::t_")

    def forward(self, x):
        self.state[1:].tanh_()
        torch.add(x, 1, out=self.state[:1])
        return self.state.outer(x).t_()

    assert_like_eager(module_of(forward, state=torch.ones(3)), (torch.randn(1),), (torch.randn(1),))


def test_every_unsupported_operator_is_named_with_its_line():
    def forward(self, x):
        self.lines = [next_line()]
        first = torch._standard_gamma(x)
        self.lines += [next_line()]
        return torch._sample_dirichlet(first)

    model = module_of(forward)
    model(torch.eye(2))
    with pytest.raises(modelrun.Error) as raised:
        exported(model, torch.eye(2))
    for name, line in zip(("aten::_standard_gamma", "aten::_sample_dirichlet"), model.lines, strict=True):
        assert any(name in each and line in each for each in str(raised.value).splitlines())


@pytest.mark.parametrize(
    "layer", [nn.Dropout(), nn.BatchNorm1d(3), nn.LSTM(3, 3, 2, dropout=0.5)], ids=lambda layer: type(layer).__name__
)
def test_training_mode_is_refused(layer):
    model = module_of(lambda self, x: self.culprit(x), culprit=layer).train()
    with pytest.raises(modelrun.Error, match=r"(?s)'culprit'.*eval\(\)"):
        exported(model, torch.ones(2, 3))


def test_random_operators_stay_random():
    loaded = modelrun.load(exported(lambda self, x: F.dropout(x + torch.rand(64), training=True), torch.ones(64)))
    draws = []
    for seed in (1, 2, 1):
        modelrun.manual_seed(seed)
        draws.append(loaded(np.ones(64, np.float32)).tolist())
    assert draws[0] == draws[2] != draws[1]


@torch.library.custom_op("converter_tests::scale", mutates_args=())
def scale(x: torch.Tensor, by: float = 0.25) -> torch.Tensor:
    return x * by


scale.register_fake(lambda x, by=0.25: torch.empty_like(x))


def test_a_custom_operator_waits_for_its_kernel():
    with pytest.warns(UserWarning, match="Could not check.*converter_tests::scale"):
        path = exported(lambda self, x: scale(x), torch.ones(2))
    with pytest.raises(modelrun.Error, match=r"(?s)converter_tests::scale\(Tensor x, float by=0.25\).*--load-ops"):
        modelrun.load(path)


def test_control_flow():
    def forward(self, x, limit):
        chosen = torch.cond(x.sum() > 0, lambda y: y.sin() * self.weight, lambda y: y.cos(), (x,))
        looped = while_loop(
            lambda turns, y: turns < limit, lambda turns, y: (turns + 1, y * 2 + x), (torch.tensor(0), x)
        )
        mapped = map_rows(lambda row, other: (row * other.sum(), row.max()), x, chosen)
        scanned = scan(lambda total, row: (total + row, total * row), torch.zeros(3), x, reverse=True)
        return chosen, looped, mapped, scanned

    model = module_of(forward, weight=nn.Parameter(torch.randn(3), requires_grad=False))
    program = torch.export.export(model, (torch.rand(4, 3), torch.tensor(2)), dynamic_shapes=[{0: Dim("rows")}, None])
    for loaded in both_ways(converted(program)):
        for args in ((torch.rand(2, 3), torch.tensor(5)), (-torch.rand(6, 3), torch.tensor(0))):
            assert_same(loaded(*args), program.module()(*args))


def test_vmap():
    calls = [(torch.randn(rows, 3), torch.randn(3)) for rows in (2, 5)]
    assert_like_eager(
        lambda self, x, y: torch.vmap(torch.dot, (0, None))(x, y), *calls, dynamic=[{0: Dim("rows")}, None]
    )


def test_grad_mode_and_autocast_regions():
    def forward(self, x):
        with torch.no_grad():
            y = self.layer(x)
        with torch.autocast("cpu", torch.bfloat16):
            low = self.layer(y)
            with torch.autocast("cpu", enabled=False):
                high = self.layer(y)
        return low, high

    assert_like_eager(module_of(forward, layer=nn.Linear(3, 3)), (torch.randn(2, 3),))


def test_a_program_that_was_decomposed_to_core_aten():
    model = nn.Sequential(
        nn.Conv2d(2, 4, 3),
        nn.BatchNorm2d(4),
        nn.MaxPool2d(2),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    ).eval()
    program = torch.export.export(model, (torch.randn(2, 2, 6, 6),), dynamic_shapes=[{0: Dim("batch")}])
    x = torch.randn(3, 2, 6, 6)
    for loaded in both_ways(converted(program.run_decompositions())):
        assert_same(loaded(x), model(x))
