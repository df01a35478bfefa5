"""What must hold of an installation, however it was made. Everything runs in a bare environment."""

import json
import shutil

from outside import DIGIT, DIGITS, ROOT, VERSION_1, build_with_cmake, build_with_pkg_config, libraries_of, run

LINKED = [
    "bzip2",
    "fmt",
    "libhwy",
    "libstdcxx",
    "libutf8proc",
    "libzip",
    "libzlib",
    "llvm-openmp",
    "onednn",
    "spdlog",
]
COMPILED_IN = ["cli11", "dlpack", "flatbuffers", "nlohmann_json"]
FROM_THE_SYSTEM = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++"}

INFERENCE = """
import modelrun, numpy, pickle, sys
model = pickle.loads(pickle.dumps(modelrun.load(sys.argv[1])))
print(model(numpy.load(sys.argv[2])).argmax())
"""


def check_command(program):
    assert "seven" in run(program, DIGITS, "--input", DIGIT, "--top", 1, cwd="/")
    run(program, "absent.pkg", cwd="/", status=1)


def check_self_contained(prefix):
    binaries = [prefix / "bin/modelrun", *prefix.glob("_native.*.so"), *prefix.glob("lib/libmodelrun_libtorch.so.*")]
    for library in {library for binary in binaries for library in libraries_of(binary)}:
        name = library.name.partition(".so")[0]
        assert library.is_relative_to(prefix) or (name in FROM_THE_SYSTEM and ".conda" not in library.parts), library
    assert not [path for path in prefix.glob("lib/modelrun/*") if path.name.startswith(("libcrypto", "libhwy_contrib"))]
    licences = prefix / "share/licenses/modelrun"
    assert (licences / "LICENSE").exists()
    for package in LINKED + COMPILED_IN:
        assert any(path.is_file() and path.name != "ORIGIN" for path in (licences / package).rglob("*")), package


def check_cmake_package(prefix, folder):
    build_with_cmake(ROOT / "tests/cmake/consumer", prefix, folder / "cpp")
    assert run(folder / "cpp/consumer", VERSION_1) == "5.5\n10.5\n"
    assert "No such file" in run(folder / "cpp/consumer", "absent.pkg", status=1)
    build_with_cmake(ROOT / "tests/installs/libtorch_host", prefix / "share/modelrun/libtorch", folder / "libtorch")
    assert run(folder / "libtorch/host", DIGITS, folder / "saved.pt") == "[1, 10]\nrefused\n"


def check_prefix(prefix, folder):
    """After a move, to a path with a space in it, which it returns."""
    prefix = shutil.move(prefix, folder / "moved here")
    check_command(prefix / "bin/modelrun")
    check_self_contained(prefix)
    check_cmake_package(prefix, folder)
    program = build_with_pkg_config(ROOT / "examples/c/classify.c", prefix, folder / "classify")
    assert run(program, DIGITS) == "7\n"
    program = build_with_pkg_config(ROOT / "tests/cmake/consumer/main.cpp", prefix, folder / "consumer")
    assert run(program, VERSION_1) == "5.5\n10.5\n"
    return prefix


def check_venv(venv):
    """Returns the package's folder."""
    installed = json.loads(run(venv / "bin/pip", "list", "--format=json", "--disable-pip-version-check"))
    assert {each["name"] for each in installed} - {"pip", "setuptools"} == {"modelrun", "numpy"}
    assert run(venv / "bin/python", "-c", INFERENCE, DIGITS, DIGIT, cwd="/") == "7\n"
    check_command(venv / "bin/modelrun")
    assert "examples:" in run(venv / "bin/modelrun-convert", "--help")
    run(venv / "bin/modelrun-convert", "model.pt2", cwd="/", status=1)
    (package,) = venv.glob("lib/python*/site-packages/modelrun")
    for name in ("py.typed", "_native.pyi", "share/licenses/modelrun/nanobind/LICENSE"):
        assert (package / name).exists()
    check_self_contained(package)
    return package
