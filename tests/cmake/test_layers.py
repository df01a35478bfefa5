"""Each folder includes, and links to, only the folders above it in docs/architecture.md."""

import re

import pytest
from outside import PREFIX, ROOT, run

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


@pytest.mark.parametrize("layer", [layer for layer in LAYERS if layer != "backends"])
def test_only_a_backend_includes_a_devices_headers(layer):
    assert [(path, name) for path, name in includes(layer) if re.match(r"backends/\w+/", name)] == []


@pytest.fixture(scope="module")
def symbols():
    """By layer: the names in namespace modelrun that its object files define, and those that they only refer to."""
    found = {}
    for layer in LAYERS:
        built = (PREFIX / f"share/modelrun/tests/{layer}.objects").read_text().split(";")
        objects = [path for path in built if path.endswith(".o")]
        lines = run("nm", "--portability", "--extern-only", *objects).splitlines()
        entries = [line.split()[:2] for line in lines if "8modelrun" in line]
        defined = {name for name, kind in entries if kind != "U"}
        found[layer] = defined, {name for name, _ in entries} - defined
    return found


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_links_to_no_later_one(symbols, layer):
    defined, needed = symbols[layer]
    assert defined
    assert needed.difference(*(symbols[lower][0] for lower in LAYERS[: LAYERS.index(layer)])) == set()
    if layer != "backends":
        assert [name for name in needed if re.search("8modelrun3[cg]pu", name)] == []


@pytest.mark.parametrize("client", ["tools", "examples"])
def test_a_client_includes_only_public_headers(client):
    assert [(path, name) for path, name in includes(client) if reaches(name, LAYERS)] == []


def test_public_headers_include_only_each_other_and_the_standard_library():
    allowed = re.compile(r"modelrun/[\w/]+\.(h|inc)|[a-z_]+|std\w+\.h")
    assert [(path, name) for path, name in includes("include") if not allowed.fullmatch(name)] == []
