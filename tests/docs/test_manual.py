"""Runs the manual's examples as a reader would, in order and in one folder, and follows its links."""

import re
import shutil
import sys

import modelrun
import numpy as np
import pytest
from outside import PREFIX, ROOT, build_with_pkg_config, run

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")]
# These build the product, which `make test-installs` tries from a fresh clone.
SET_UP = ("make ", "pip install ")


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)
    assert found
    return found


def numbers_in(text):
    return [float(number) for number in re.findall(r"-?\d+\.\d*(?:e[-+]\d+)?", text)]


def run_cpp(source, folder):
    (folder / "main.cpp").write_text(source)
    return run(build_with_pkg_config(folder / "main.cpp", PREFIX, folder / "main"), cwd=folder)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Where the README's Python has written model.pkg and x.npy, and its model is in model.pt."""
    folder = tmp_path_factory.mktemp("reader")
    (folder / ".conda/bin").mkdir(parents=True)
    for program in (sys.executable, shutil.which("modelrun"), shutil.which("modelrun-convert")):
        (folder / ".conda/bin" / program.rpartition("/")[2]).symlink_to(program)
    program = [*blocks("README.md", "python"), 'torch.jit.script(model).save("model.pt")']
    printed = run(sys.executable, "-c", "\n".join(program), cwd=folder, env=None)
    (folder / "printed.txt").write_text(printed)
    return folder


@pytest.fixture
def model(folder):
    return modelrun.load(folder / "model.pkg")


def test_the_readme_in_python(folder, model):
    expected = model(np.load(folder / "x.npy")).ravel()
    np.testing.assert_allclose(numbers_in((folder / "printed.txt").read_text()), expected, atol=1e-6)


def test_the_readme_on_the_command_line(folder, model):
    commands = [line for line in "".join(blocks("README.md", "sh")).splitlines() if not line.startswith(SET_UP)]
    printed = run("sh", "-ec", "\n".join(commands), cwd=folder, env=None)
    np.testing.assert_allclose(numbers_in(printed), model(np.load(folder / "x.npy")).ravel(), atol=1e-4)


def test_the_readme_in_cpp(folder, model):
    (source,) = blocks("README.md", "cpp")
    expected = model(np.ones((3, 4), np.float32)).ravel()
    np.testing.assert_allclose(list(map(float, run_cpp(source, folder).split())), expected, atol=1e-5)


def test_the_cpp_page(folder):
    body = "\n".join(blocks("docs/cpp.md", "cpp"))
    printed = run_cpp(f"#include <modelrun/modelrun.h>\n#include <iostream>\nint main() {{\n{body}}}\n", folder)
    assert "0.weight [8, 4]" in printed
    assert "is missing value for argument 'input'" in printed


def test_the_gradients_page(tmp_path):
    check = """
positions = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 2, 0]])
forces = model(positions, torch.tensor([[0, 0, 1], [1, 2, 2]]))[1].flatten()
print(*forces.tolist(), *torch.autograd.grad(-forces[0], positions)[0].flatten().tolist())
"""
    (source,) = blocks("docs/gradients.md", "python")
    expected = run(sys.executable, "-c", source + check, cwd=tmp_path, env=None).split()
    printed = run_cpp(blocks("docs/gradients.md", "cpp")[0], tmp_path).split()
    np.testing.assert_allclose(np.array(printed, float), np.array(expected, float), atol=1e-5)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_make_targets_exist(page):
    text = page.read_text()
    prose = re.sub(r"```.*?```|`.*?`|\n    [^\n]*", "", text, flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"(?:`|^ *)make ([a-z-]+)(?=`| +#| ARGS|$)", text, re.MULTILINE)) <= set(targets)


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in (ROOT / "docs").glob("*.md") if f"(docs/{page.name})" not in readme] == []
