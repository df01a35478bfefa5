"""Converts TorchScript programs, and holds their results against PyTorch's."""

import copy
import io
import math

import modelrun
import torch
from modelrun.converter.builder import PackageBuilder
from modelrun.converter.tensors import to_torch


def reloaded(program):
    """A scripted function comes back as a module."""
    buffer = io.BytesIO()
    torch.jit.save(program, buffer)
    buffer.seek(0)
    return torch.jit.load(buffer)


def both_ways(program, folder):
    """The converted program, loaded with and without optimisation."""
    modelrun.convert(reloaded(program) if isinstance(program, torch.jit.ScriptFunction) else program, folder / "m.pkg")
    return [modelrun.load(folder / "m.pkg", optimize=optimize) for optimize in (True, False)]


def from_text(functions, folder):
    """Like both_ways(), for graphs by schema. The first input of `forward` is `%self : test.Module`."""
    builder = PackageBuilder()
    builder.add_class("test.Module", methods=["forward"])
    builder.set_root(builder.make_object("test.Module"))
    for schema, graph in functions.items():
        name, _, rest = schema.partition("(")
        if name == "forward":
            name, schema = "test.Module.forward", f"forward(test.Module self, {rest}"
        builder.add_function(name, schema, graph)
    builder.write(folder / "m.pkg")
    return [modelrun.load(folder / "m.pkg", optimize=optimize) for optimize in (True, False)]


def assert_same(actual, expected, **tolerances):
    """Types, nesting and the order of keys count too."""
    _assert_same(to_torch(actual), expected, tolerances)


def _assert_same(actual, expected, tolerances):
    if isinstance(expected, torch.Tensor):
        torch.testing.assert_close(actual, expected.detach(), equal_nan=True, **tolerances)
    elif isinstance(expected, dict):
        assert isinstance(actual, dict)
        _assert_same(list(actual.items()), list(expected.items()), tolerances)
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list if isinstance(expected, list) else tuple), (actual, expected)
        assert getattr(actual, "_fields", None) == getattr(expected, "_fields", None)
        assert len(actual) == len(expected), (actual, expected)
        for ours, theirs in zip(actual, expected, strict=True):
            _assert_same(ours, theirs, tolerances)
    elif isinstance(expected, float):
        assert isinstance(actual, float), (actual, expected)
        assert math.isclose(actual, expected, rel_tol=1e-12) or (math.isnan(actual) and math.isnan(expected))
    else:
        assert (type(actual), actual) == (type(expected), expected), (actual, expected)


def check_calls(program, folder, calls, reference=None, **tolerances):
    """Makes the calls in order on each side, so that state counts. A call is a method's name and its arguments."""
    modules = both_ways(program, folder)
    for name, *arguments in calls:
        function = getattr(reference or program, name, reference or program)
        expected = function(*copy.deepcopy(arguments))
        for module in modules:
            assert_same(getattr(module, name)(*copy.deepcopy(arguments)), expected, **tolerances)
    return modules
