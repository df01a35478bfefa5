"""Tensors to and from the GPU without PyTorch's help, which may be built without CUDA."""

import modelrun
import torch
from modelrun.converter.tensors import to_torch
from scripting import reloaded
from torch.utils._pytree import tree_map, tree_map_only


def to_gpu(tree, device="cuda"):
    return tree_map_only(torch.Tensor, lambda tensor: modelrun.Tensor(tensor).to(device), tree)


def to_host(tree):
    def moved(value):
        return to_torch(value.to("cpu") if isinstance(value, modelrun.Tensor) else value)

    # A result's dict is of a class that PyTorch does not look into.
    return tree_map(lambda leaf: to_host(dict(leaf)) if isinstance(leaf, dict) else moved(leaf), tree)


def on_gpu(program, folder, **options):
    """A module or a function, scripted, converted and moved."""
    scripted = torch.jit.script(program)
    modelrun.convert(scripted if isinstance(program, torch.nn.Module) else reloaded(scripted), folder / "m.pkg")
    return modelrun.load(folder / "m.pkg", **options).to("cuda")


def assert_close(actual, expected, **tolerances):
    torch.testing.assert_close(to_host(actual), expected, equal_nan=True, **tolerances)
