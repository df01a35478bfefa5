"""What holds of a whole call that differentiates, with optimisation and without."""

import json
import subprocess

import modelrun
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from exporting import assert_same, both_ways, converted, exported
from torch import Tensor

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def leaf(tensor):
    return modelrun.Tensor(tensor.detach().numpy().copy()).requires_grad_()


def slope_of(output: Tensor, x: Tensor, create_graph: bool = False) -> Tensor:
    slope = torch.autograd.grad([output.sum()], [x], create_graph=create_graph)[0]
    assert slope is not None
    return slope


class PairPotential(torch.nn.Module):
    """Lennard-Jones inside a cutoff, with a learned correction."""

    def __init__(self):
        super().__init__()
        self.correction = torch.nn.Sequential(torch.nn.Linear(1, 8), torch.nn.SiLU(), torch.nn.Linear(8, 1))

    @torch.jit.export
    def energy(self, positions: Tensor) -> Tensor:
        pairs = torch.triu_indices(len(positions), len(positions), 1)
        distances = (positions[pairs[0]] - positions[pairs[1]]).norm(p=2, dim=1)
        near = distances[distances < 3.0]
        return (4 * (near**-12 - near**-6)).sum() + self.correction(near[:, None]).sum()

    @torch.jit.export
    def hessian(self, positions: Tensor) -> Tensor:
        positions = positions.detach().requires_grad_(True)
        slopes = slope_of(self.energy(positions), positions, True).flatten()
        return torch.stack([slope_of(slope, positions, True).flatten() for slope in slopes])

    def forward(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        positions = positions.detach().requires_grad_(True)
        energy = self.energy(positions)
        return energy, -slope_of(energy, positions, True)


def lattice(side):
    return torch.cartesian_prod(*[torch.arange(side) * 1.2] * 3) + 0.05 * torch.randn(side**3, 3)


@pytest.fixture(scope="module")
def potential():
    model = PairPotential().eval()
    return model, converted(torch.jit.script(model))


def test_forces_and_hessian(potential):
    model, path = potential
    for module in both_ways(path):
        for positions in (lattice(2), lattice(3)):
            assert_same(module(positions), model(positions), rtol=1e-4, atol=1e-4)
        assert_same(module.hessian(positions[:5]), model.hessian(positions[:5]), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("method", ["energy", "forward"])
def test_a_method_is_optimised_whether_or_not_it_differentiates(potential, method):
    called = set()
    modelrun.load(potential[1]).run_method(method, [lattice(2)], observer=lambda name, *_: called.add(name))
    assert {"modelrun::packed_linear", "modelrun::pointwise_chain"} <= called


def test_the_profile_breaks_the_backward_pass_down(potential, tmp_path):
    np.save(tmp_path / "x.npy", lattice(2).numpy())
    command = ["modelrun", potential[1], "--input", tmp_path / "x.npy", "--profile", tmp_path / "trace.json"]
    subprocess.run(command, check=True, capture_output=True)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    backward = {event["name"] for event in events if event["args"].get("kernel") == "backward"}
    assert {"modelrun::packed_linear", "aten::silu", "aten::index.Tensor"} <= backward


def partly_constant(x: Tensor) -> Tensor:
    with torch.no_grad():
        scale = x.exp() + 1
    return (x * scale).sin()


def overwritten_input(x: Tensor) -> Tensor:
    y = x * 1
    z = (y + 1).exp() * 2
    y.add_(1)
    return z + y


def one_of_two_equals(x: Tensor) -> Tensor:
    first, second = x.sin(), x.sin()
    return slope_of(first * 2 + second * 3, first, True) * x


def broadcast_chain(x: Tensor) -> Tensor:
    return torch.tanh(x * x[0] + x[:, :1] / 3) * x.sum() - F.softplus(x[1] * 2).pow(2)


def mixed_dtypes(x: Tensor) -> Tensor:
    return (x.double() * x[0] + (torch.arange(4) + 1) * 2).sqrt() * (x > 0) + 1


@pytest.mark.parametrize(
    "function", [partly_constant, overwritten_input, one_of_two_equals, broadcast_chain, mixed_dtypes]
)
def test_optimisation_changes_no_derivative(function):
    x = (torch.rand(3, 4) + 0.5).requires_grad_()
    result = function(x)
    seed, direction = torch.randn_like(result), torch.randn_like(x)
    [first] = torch.autograd.grad(result, x, seed, create_graph=True)
    second = torch.autograd.grad(first, x, direction)[0] if first.requires_grad else torch.zeros_like(x)
    for module in both_ways(converted(torch.jit.script(function))):
        ours = leaf(x)
        [slope] = modelrun.grad([module(ours)], [ours], [seed], create_graph=True)
        assert_same(np.array(slope), first, rtol=1e-4, atol=1e-5)
        [curvature] = modelrun.grad([slope], [ours], [direction], allow_unused=True)
        assert_same(np.zeros((3, 4), "f4") if curvature is None else curvature, second, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("kind", [torch.nn.GRUCell, torch.nn.LSTMCell, torch.nn.RNNCell, torch.nn.GRU, torch.nn.LSTM])
def test_recurrent_layers(kind):
    layer, x = kind(4, 5).eval(), torch.randn(3, 4)

    def first_of(result):
        return result[0] if isinstance(result, tuple) else result

    expected = slope_of(first_of(layer(x.requires_grad_())), x)
    for path in (converted(torch.jit.trace(layer, x)), converted(torch.jit.script(layer)), exported(layer, x)):
        for module in both_ways(path):
            ours = leaf(x)
            run = module.forward__0 if hasattr(module, "forward__0") else module
            assert_same(modelrun.grad([first_of(run(ours))], [ours], [np.ones((3, 5), "f4")])[0], expected)


def without_a_gradient(x: Tensor) -> Tensor:
    x = x.detach().requires_grad_(True)
    return slope_of(torch.igamma(x, torch.ones_like(x)), x)


def test_a_missing_gradient_names_its_forward_line():
    line = without_a_gradient.__code__.co_firstlineno + 2
    for module in both_ways(converted(torch.jit.script(without_a_gradient))):
        with pytest.raises(
            modelrun.Error, match=rf"(?s)aten::igamma.*has no gradient.*forward ran at .*calls\.py:{line}"
        ):
            module(torch.rand(3))


def through_a_dict(x: Tensor) -> Tensor:
    values = {"x": x.detach()}
    values["x"].requires_grad_(True)
    aside = torch.geqrf(values["x"][None])[0]
    chosen = values["x"][torch.special.bessel_j0(values["x"]) > 0]
    for _ in range(2):
        chosen = torch.heaviside(chosen, chosen) + torch.zeros(chosen.shape)
    return slope_of(chosen, values["x"]) + aside


def test_conversion_names_only_the_missing_gradients_that_are_needed():
    with pytest.warns(UserWarning, match="an operator that has none") as caught:
        converted(torch.jit.script(through_a_dict))
    (message,) = (str(each.message) for each in caught if each.category is UserWarning)
    (line,) = message.splitlines()[1:]
    assert "aten::heaviside" in line
    assert line.endswith(f"calls.py:{through_a_dict.__code__.co_firstlineno + 6}")


def long_chain(x: Tensor) -> Tensor:
    x = x.detach().requires_grad_(True)
    y = x
    for _ in range(20):
        y = y.flip(0) * 2 + 1
    return slope_of(y, x)


def test_only_what_a_gradient_reads_is_kept():
    x = torch.ones(1 << 16)
    for module in both_ways(converted(torch.jit.script(long_chain))):
        assert_same(module.run_method("forward", [x], memory_limit=6 * x.nbytes), long_chain(x))
