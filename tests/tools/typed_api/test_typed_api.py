"""The typed C++ functions that the build writes from the schemas."""

import re
import sys
from pathlib import Path

import modelrun
import pytest
import torchgen
from outside import PREFIX, run

NATIVE_FUNCTIONS = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
FOLDERS = ["include/modelrun/generated", "share/modelrun/libtorch/include/modelrun/libtorch/generated"]
# Tensor has these of its own.
HAND_WRITTEN = {"data", "dim", "item", "numel", "size", "storage_offset", "stride"}
LEFT_OUT = {
    # The same call as another overload.
    "aten::split.sizes",
    # They involve no tensor.
    "aten::result_type.Scalar_Scalar",
    "aten::is_vulkan_available",
    # They take a list of Scalars.
    "aten::gradient.scalarrayint",
    "aten::gradient.scalarrayarray",
}


def public_operators():
    """Those of PyTorch's C++ API that modelrun has, and whether each is a method there."""
    for entry in NATIVE_FUNCTIONS.read_text().split("\n- func: ")[1:]:
        full_name = entry.partition("(")[0]
        name = full_name.partition(".")[0]
        is_internal = (
            name.startswith(("_", "sym_")) or name.endswith("_backward") or re.search(r"\*, Tensor\(\w!\)", entry)
        )
        if not is_internal and name not in HAND_WRITTEN:
            yield f"aten::{full_name}", bool(re.search(r"^  variants:.*method", entry, re.MULTILINE))


@pytest.mark.parametrize("folder", FOLDERS, ids=["modelrun", "libtorch"])
def test_registering_an_operator_is_all_it_takes_to_get_its_function(folder):
    """A failure means a type in a schema that the tables in tools/typed_api/signature.cpp lack."""
    functions, methods = (
        set(re.findall(r'"(aten::[\w.]+)"', (PREFIX / folder / name).read_text()))
        for name in ("functions.inc", "methods.inc")
    )
    registered = modelrun.operators().keys() - LEFT_OUT
    wanted = {name: is_method for name, is_method in public_operators() if name in registered}
    assert len(wanted) > 1000
    assert set(wanted) - functions == set()
    assert {name for name, is_method in wanted.items() if is_method} - methods == set()


def test_a_program_that_uses_them(tmp_path):
    folders = [f"-L{prefix}/lib" for prefix in (PREFIX, sys.base_prefix)]
    options = [
        "-std=c++20",
        "-Wall",
        "-Wextra",
        "-Werror",
        f"-I{PREFIX}/include",
        *folders,
        f"-Wl,-rpath,{PREFIX}/lib:{sys.base_prefix}/lib",
    ]
    run("c++", Path(__file__).with_name("program.cpp"), *options, "-lmodelrun", "-o", tmp_path / "program")
    assert run(tmp_path / "program") == "done\n"
