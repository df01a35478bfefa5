"""conj() shares its elements with its source, as in PyTorch."""

import modelrun
import pytest
import torch
from exporting import assert_same
from scripting import both_ways, check_calls


class Writer(torch.nn.Module):
    def forward(self, z):
        z = z.clone()
        view = z.conj()
        z[0] += 1j
        return view, view * 2, z

    @torch.jit.export
    def through_the_view(self, z):
        z = z.clone()
        z[1:].mH[0].mul_(2j)
        z.conj().conj()[0].add_(1j)
        return z

    @torch.jit.export
    def resolved(self, z):
        z = z.clone()
        own = z.conj().resolve_conj()
        own += 1j
        z *= z.conj()
        return own, z, z.conj().is_conj(), own.is_conj()


def test_writes_are_shared(tmp_path):
    z = torch.randn(3, 4, dtype=torch.complex64)
    calls = [(name, z) for name in ("forward", "through_the_view", "resolved")] * 2
    check_calls(torch.jit.script(Writer()), tmp_path, calls, Writer())


def test_a_write_that_a_gradient_would_miss_is_refused(tmp_path):
    def gradient(z, writes: bool):
        z = z.detach().requires_grad_()
        doubled = z * 2
        view = doubled.conj()
        if writes:
            view.mul_(3)
        return torch.autograd.grad([(doubled * view).abs().sum()], [z])[0]

    z = torch.randn(3, dtype=torch.complex64)
    for module in both_ways(torch.jit.script(gradient), tmp_path):
        assert_same(module(z, False), gradient(z, False))
        with pytest.raises(modelrun.Error, match="use conj_physical"):
            module(z, True)
