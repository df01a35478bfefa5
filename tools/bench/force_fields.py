"""The modules behind rows/force_fields.py: the libraries' own models with seeded weights, and a box of water.

Each wrapper takes (numbers, positions, cell, pairs, offsets) and returns (energy, forces, stress). It turns gradients
on, since the benchmark calls it without.
"""

import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

CUTOFF = 5.0


def water(molecules: int, dtype: torch.dtype) -> tuple[Tensor, ...]:
    """A periodic box at the density of water, with the pairs inside the cutoff and their offsets in cells."""
    side = (molecules * 29.9) ** (1 / 3)
    across = int(np.ceil(molecules ** (1 / 3)))
    sites = torch.cartesian_prod(*[torch.arange(across, dtype=torch.float64)] * 3)
    oxygens = (sites[torch.randperm(len(sites))[:molecules]] + 0.5) * side / across
    turns = torch.linalg.qr(torch.randn(molecules, 3, 3, dtype=torch.float64)).Q
    molecule = torch.tensor([[0, 0, 0], [0.96, 0, 0], [-0.24, 0.93, 0]], dtype=torch.float64)
    positions = (oxygens[:, None] + molecule @ turns).reshape(-1, 3) % side
    pairs, offsets = [], []
    for offset in torch.tensor(list(itertools.product((-1.0, 0.0, 1.0), repeat=3))):
        distances = (positions[None] + offset * side - positions[:, None]).norm(dim=-1)
        pairs.append(((distances > 0) & (distances < CUTOFF)).nonzero())
        offsets.append(offset.expand(len(pairs[-1]), 3))
    order = torch.cat(pairs)[:, 0].argsort(stable=True)
    return (
        torch.tensor([8, 1, 1]).repeat(molecules),
        positions.to(dtype),
        torch.eye(3, dtype=dtype) * side,
        torch.cat(pairs)[order].T.contiguous(),
        torch.cat(offsets)[order].to(dtype),
    )


class Mace(nn.Module):
    """The sizes of the small MACE-OFF, with vectors among the hidden features."""

    def __init__(self) -> None:
        super().__init__()
        # e3nn reads its tables with torch.load.
        torch.serialization.add_safe_globals([slice])
        from e3nn import o3
        from e3nn.util import jit
        from mace import modules

        model = modules.ScaleShiftMACE(
            r_max=CUTOFF,
            num_bessel=8,
            num_polynomial_cutoff=5,
            max_ell=3,
            interaction_cls=modules.RealAgnosticResidualInteractionBlock,
            interaction_cls_first=modules.RealAgnosticInteractionBlock,
            num_interactions=2,
            num_elements=2,
            hidden_irreps=o3.Irreps("32x0e + 32x1o"),
            MLP_irreps=o3.Irreps("16x0e"),
            atomic_energies=np.array([-1.0, -5.0]),
            avg_num_neighbors=50.0,
            atomic_numbers=[1, 8],
            correlation=3,
            gate=nn.functional.silu,
            atomic_inter_scale=1.0,
            atomic_inter_shift=0.0,
        )
        self.model = jit.compile(model)

    def forward(
        self, numbers: Tensor, positions: Tensor, cell: Tensor, pairs: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        torch.set_grad_enabled(True)
        results = self.model(
            {
                "positions": positions.detach(),
                "node_attrs": torch.stack([numbers == 1, numbers == 8], 1).to(positions.dtype),
                "edge_index": pairs,
                "unit_shifts": offsets,
                "shifts": offsets @ cell,
                "cell": cell,
                "batch": torch.zeros_like(numbers),
                "ptr": torch.tensor([0, len(numbers)]),
            },
            compute_stress=True,
        )
        energy, forces, stress = results["energy"], results["forces"], results["stress"]
        assert energy is not None and forces is not None and stress is not None
        return energy.detach(), forces.detach(), stress.detach()


class Ani(nn.Module):
    """TorchANI finds its own pairs, and leaves the derivatives to its caller."""

    def __init__(self) -> None:
        super().__init__()
        from torchani.arch import simple_ani

        self.model = simple_ani(("H", "C", "N", "O"), "wb97x-631gd", strategy="pyaev", neighborlist="cell_list")

    def forward(
        self, numbers: Tensor, positions: Tensor, cell: Tensor, pairs: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        torch.set_grad_enabled(True)
        positions = positions.detach().requires_grad_(True)
        strain = torch.eye(3, dtype=cell.dtype).requires_grad_(True)
        periodic = torch.ones(3, dtype=torch.bool)
        energy = self.model((numbers[None], (positions @ strain)[None]), cell @ strain, periodic).energies
        slope, virial = torch.autograd.grad([energy.sum()], [positions, strain])
        assert slope is not None and virial is not None
        return energy.detach(), -slope, virial / torch.det(cell)


class SchNetPack(nn.Module):
    def __init__(self, representation: str) -> None:
        super().__init__()
        import schnetpack as spk

        self.model = spk.model.NeuralNetworkPotential(
            getattr(spk.representation, representation)(
                n_atom_basis=128,
                n_interactions=3,
                radial_basis=spk.nn.GaussianRBF(20, CUTOFF),
                cutoff_fn=spk.nn.CosineCutoff(CUTOFF),
            ),
            input_modules=[spk.atomistic.Strain(), spk.atomistic.PairwiseDistances()],
            output_modules=[spk.atomistic.Atomwise(128, output_key="energy"), spk.atomistic.Forces(calc_stress=True)],
        )

    def forward(
        self, numbers: Tensor, positions: Tensor, cell: Tensor, pairs: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        torch.set_grad_enabled(True)
        results = self.model(
            {
                "_atomic_numbers": numbers,
                "_positions": positions.detach(),
                "_cell": cell[None],
                "_idx_i": pairs[0],
                "_idx_j": pairs[1],
                "_offsets": offsets @ cell,
                "_idx_m": torch.zeros_like(numbers),
                "_n_atoms": torch.tensor([len(numbers)]),
            }
        )
        return results["energy"].detach(), results["forces"].detach(), results["stress"].detach()


class DeepMd(nn.Module):
    """A frozen model of water, with oxygen as type 0, from the file that MODELRUN_BENCH_DEEPMD names."""

    def __init__(self) -> None:
        super().__init__()
        self.model = torch.jit.load(os.environ["MODELRUN_BENCH_DEEPMD"], map_location="cpu")

    def forward(
        self, numbers: Tensor, positions: Tensor, cell: Tensor, pairs: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        torch.set_grad_enabled(True)
        results = self.model(positions[None], (numbers == 1).long()[None], cell.reshape(1, 9))
        return results["energy"].detach(), results["force"].detach(), results["virial"].detach() / torch.det(cell)


MODELS: dict[str, Callable[[], nn.Module]] = {
    "mace": Mace,
    "ani": Ani,
    "schnet": lambda: SchNetPack("SchNet"),
    "painn": lambda: SchNetPack("PaiNN"),
    "deepmd": DeepMd,
}


def scripted(name: str, dtype: torch.dtype) -> Any:
    # PyTorch's default dtype decides that of the constants which e3nn puts into its code.
    torch.set_default_dtype(dtype if name == "mace" else torch.float32)
    try:
        model = MODELS[name]().to(dtype).eval()
        for parameter in model.parameters():
            parameter.requires_grad_(False)
        return torch.jit.script(model)
    finally:
        torch.set_default_dtype(torch.float32)
