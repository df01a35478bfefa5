"""Converts TorchScript programs, and holds their results against PyTorch's."""

import copy
import io
import textwrap
import zipfile

import modelrun
import torch
from exporting import assert_same
from modelrun.converter.builder import PackageBuilder


def saved(program):
    buffer = io.BytesIO()
    torch.jit.save(program, buffer)
    return buffer.getvalue()


def reloaded(program):
    """A scripted function comes back as a module."""
    return torch.jit.load(io.BytesIO(saved(program)))


def zipped(entries, compression=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def edited(file, change, compression=zipfile.ZIP_STORED):
    """The archive with `change(name, data)` in the place of each entry."""
    with zipfile.ZipFile(io.BytesIO(file)) as archive:
        return zipped({name: change(name, archive.read(name)) for name in archive.namelist()}, compression)


def archive_of(methods, version=10, data=b"\x80\x02c__torch__\nM\n)\x81}b."):
    """A TorchScript file, written by hand, of a module that has these methods and no attributes."""
    methods = textwrap.indent(methods.replace("(self,", "(self: __torch__.M,"), "  ")
    code = f"class M(Module):\n  __parameters__ = []\n  __buffers__ = []\n{methods}\n"
    entries = {"version": f"{version}\n", "code/__torch__.py": code, "data.pkl": data, "constants.pkl": b"\x80\x02)."}
    return zipped({f"model/{name}": contents for name, contents in entries.items()})


def both_ways(program, folder):
    """The saved program with optimisation, and its package without."""
    modelrun.convert(program, folder / "m.pkg")
    return [modelrun.load(saved(program)), modelrun.load(folder / "m.pkg", optimize=False)]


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
