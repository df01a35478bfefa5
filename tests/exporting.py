"""Short ways for a test to export a module and hold the package against it."""

import tempfile
from pathlib import Path

import modelrun
import torch
from modelrun.converter.tensors import to_torch
from torch.utils._pytree import tree_leaves

_folder = tempfile.TemporaryDirectory(prefix="modelrun-tests-")


def fresh_path():
    return Path(tempfile.mkdtemp(dir=_folder.name), "model.pkg")


def module_of(forward, **members):
    """A module in eval mode with this `forward(self, ...)`. Tensors among the members become buffers."""
    module = type("Model", (torch.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        is_buffer = isinstance(member, torch.Tensor) and not isinstance(member, torch.nn.Parameter)
        setattr(module, name, torch.nn.Buffer(member) if is_buffer else member)
    return module.eval()


def exported(module, *args, kwargs=None, dynamic=None, **options):
    """The path of a new package. A function stands for the module that has it as its `forward`."""
    path = fresh_path()
    modelrun.export(
        module if isinstance(module, torch.nn.Module) else module_of(module), args, path, kwargs, dynamic, **options
    )
    return path


def converted(source, **options):
    path = fresh_path()
    modelrun.convert(source, path, **options)
    return path


def both_ways(path):
    """The package with optimisation and without."""
    return modelrun.load(path), modelrun.load(path, optimize=False)


def assert_same(actual, expected, **tolerances):
    torch.testing.assert_close(tree_leaves(to_torch(actual)), tree_leaves(expected), equal_nan=True, **tolerances)


def assert_like_eager(module, *calls, dynamic=None):
    """Exports with the first tuple of arguments, and makes each call in turn. Returns the package's path."""
    module = module if isinstance(module, torch.nn.Module) else module_of(module)
    path = exported(module, *calls[0], dynamic=dynamic)
    packages = both_ways(path)
    for args in calls:
        results = [loaded(*args) for loaded in packages]
        with torch.no_grad():
            expected = module(*args)
        for actual in results:
            assert_same(actual, expected)
    return path
