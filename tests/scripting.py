"""Converts TorchScript programs, and holds their results against PyTorch's."""

import copy
import io

import modelrun
import torch
from exporting import assert_same
from modelrun.converter.builder import PackageBuilder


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


def check_calls(program, folder, calls, reference=None, **tolerances):
    """Makes the calls in order on each side, so that state counts. A call is a method's name and its arguments."""
    modules = both_ways(program, folder)
    for name, *arguments in calls:
        function = getattr(reference or program, name, reference or program)
        expected = function(*copy.deepcopy(arguments))
        for module in modules:
            assert_same(getattr(module, name)(*copy.deepcopy(arguments)), expected, **tolerances)
    return modules
