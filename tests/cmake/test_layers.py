"""Each folder includes only the folders above it in docs/architecture.md."""

import re

import pytest
from outside import ROOT

LAYERS = ["core", "ir", "format", "backends", "ops", "runtime", "loader", "interop"]


def includes(folder):
    """Each #include below the folder: the file, and what it names."""
    sources = [path for path in (ROOT / folder).rglob("*") if path.suffix in (".h", ".c", ".cpp", ".cu", ".cuh")]
    assert sources
    for path in sources:
        for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', path.read_text(), re.MULTILINE):
            yield path.relative_to(ROOT).as_posix(), name


def reaches(name, folders):
    return ".." in name or name.partition("/")[0] in folders


def test_the_build_and_the_manual_have_the_same_order():
    built = re.findall(r"^add_subdirectory\((\w+)\)", (ROOT / "CMakeLists.txt").read_text(), re.MULTILINE)
    described = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(), re.MULTILINE)
    assert built == LAYERS
    assert described[: len(LAYERS)] == LAYERS


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_includes_no_later_one(layer):
    later = [*LAYERS[LAYERS.index(layer) + 1 :], "tools", "tests"]
    assert [(path, name) for path, name in includes(layer) if reaches(name, later)] == []


@pytest.mark.parametrize("client", ["tools", "examples"])
def test_a_client_includes_only_public_headers(client):
    assert [(path, name) for path, name in includes(client) if reaches(name, LAYERS)] == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    allowed = re.compile(r"modelrun/[\w/]+\.(h|inc)|[a-z_]+|std\w+\.h")
    assert [(path, name) for path, name in includes("include") if not allowed.fullmatch(name)] == []
