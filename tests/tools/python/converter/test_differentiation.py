"""Exporting a forward that differentiates."""

import modelrun
import pytest
import torch
from exporting import assert_same, both_ways, exported, module_of
from torch.export import Dim


class MessagePassing(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = torch.nn.Embedding(3, 8)
        self.filter = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.SiLU(), torch.nn.Linear(8, 8))
        self.readout = torch.nn.Linear(8, 1)

    def forward(self, species, positions, edges):
        positions.requires_grad = True
        strain = torch.zeros(3, 3, dtype=positions.dtype, requires_grad=True)
        strained = positions + positions @ strain
        lengths = (strained[edges[0]] - strained[edges[1]]).norm(dim=1, keepdim=True)
        features = self.embedding(species)
        messages = features[edges[1]] * self.filter(torch.exp(-((lengths - torch.arange(4)) ** 2)))
        energy = self.readout(features.index_add(0, edges[0], messages).tanh()).sum()
        slope, virial = torch.autograd.grad(energy, [positions, strain])
        return {"energy": energy, "forces": -slope, "virial": virial}


def molecule(atoms, dtype):
    return torch.randint(3, (atoms,)), torch.randn(atoms, 3, dtype=dtype), torch.triu_indices(atoms, atoms, 1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_any_number_of_atoms_and_edges(dtype):
    model = MessagePassing().to(dtype).eval()
    atoms = Dim("atoms")
    path = exported(model, *molecule(5, dtype), dynamic=({0: atoms}, {0: atoms}, {1: Dim("edges")}))
    for module in both_ways(path):
        for inputs in (molecule(3, dtype), molecule(40, dtype)):
            with modelrun.no_grad():
                actual = module(*inputs)
            assert_same(actual, model(*inputs), rtol=1e-4, atol=1e-4)


def twice(_, x):
    x = x.detach().requires_grad_()
    (slope,) = torch.autograd.grad(x.sin() * x, x, torch.ones_like(x), create_graph=True)
    return slope, torch.autograd.grad(slope.square().sum(), x)[0]


def through_backward(_, x):
    x = x.clone().requires_grad_()
    x.exp().sum().backward()
    x.sin().sum().backward()
    return x.grad


def with_an_unused_input(_, x):
    x, y = x.clone().requires_grad_(), x.cos().requires_grad_()
    slope, unused = torch.autograd.grad(x.tanh().sum(), [x, y], allow_unused=True)
    return slope + (1 if unused is None else 2)


@torch.no_grad()
def inside_no_grad(_, x):
    x = (x * 2).requires_grad_()
    scale = x.abs().sum()
    with torch.enable_grad():
        energy = (x * x * scale).sum()
    return torch.autograd.grad(energy, x)[0]


@pytest.mark.parametrize("forward", [twice, through_backward, with_an_unused_input, inside_no_grad])
def test_the_ways_to_ask(forward):
    x = torch.randn(7, 3)
    for module in both_ways(exported(forward, torch.randn(4, 3), dynamic=({0: Dim("rows")},))):
        assert_same(module(x), forward(None, x))


def test_a_parameter_requires_no_gradient():
    model = module_of(
        lambda self, x: torch.autograd.grad((x * self.weight).sum(), self.weight),
        weight=torch.nn.Parameter(torch.ones(3)),
    )
    with pytest.raises(modelrun.Error, match=r"calls requires_grad_\(\)"):
        exported(model, torch.randn(3))
