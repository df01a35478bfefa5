"""Packages written straight from text, for tests that need no PyTorch module."""

import numpy as np
from exporting import fresh_path
from modelrun.converter.builder import PackageBuilder


def packed(body, **weights):
    """The path of a package whose forward(x) runs `body` and returns %y. Each weight is a variable of its name."""
    package, path = PackageBuilder(), fresh_path()
    package.add_class("tests.M", attributes=[(name, "Tensor", "parameter") for name in weights], methods=["forward"])
    root = package.make_object("tests.M")
    for name, weight in weights.items():
        package.set_attribute(root, name, np.asarray(weight, np.float32))
    package.set_root(root)
    reads = "".join(f'%{name} : Tensor = prim::GetAttr[name="{name}"](%self)\n' for name in weights)
    graph = f"graph(%self : tests.M, %x : Tensor):\n{reads}{body}\nreturn (%y)"
    package.add_function("tests.M.forward", "forward(tests.M self, Tensor x) -> Tensor", graph)
    package.write(path)
    return path
