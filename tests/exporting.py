"""Short ways for a test to export a module and hold the package against it."""

import math
import tempfile
from pathlib import Path

import modelrun
import torch
from modelrun.converter.tensors import to_torch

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
    """Types, nesting and the order of keys count too."""
    _assert_same(to_torch(actual), expected, tolerances)


def _fields_of(value):
    return getattr(value, "_fields", None) or getattr(type(value), "__match_args__", None)


def _assert_same(actual, expected, tolerances):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected.detach(), equal_nan=True, **tolerances)
    elif isinstance(expected, dict):
        assert isinstance(actual, dict)
        _assert_same(list(actual.items()), list(expected.items()), tolerances)
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list if isinstance(expected, list) else tuple), (actual, expected)
        assert _fields_of(actual) == _fields_of(expected)
        assert len(actual) == len(expected), (actual, expected)
        for ours, theirs in zip(actual, expected, strict=True):
            _assert_same(ours, theirs, tolerances)
    elif isinstance(expected, float):
        assert isinstance(actual, float), (actual, expected)
        assert math.isclose(actual, expected, rel_tol=1e-12) or (math.isnan(actual) and math.isnan(expected))
    else:
        assert (type(actual), actual) == (type(expected), expected), (actual, expected)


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
