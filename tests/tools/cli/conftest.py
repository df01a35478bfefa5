import subprocess
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[3]


class CommandLine:
    """Runs modelrun in the current folder."""

    digits = ROOT / "models/digits.pkg"
    digit = ROOT / "models/digit.npy"
    version_1 = ROOT / "tests/fixtures/format_v1.pkg"

    def run(self, *words, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.run(["modelrun", *map(str, words)], text=True, timeout=120, **options)

    def __call__(self, *words):
        result = self.run(*words)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def error(self, *words, status=1):
        """The one message of a failure, which must leave no file behind."""
        before = set(Path().iterdir())
        result = self.run(*words)
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        assert result.stderr.count("modelrun: error: ") == 1
        assert set(Path().iterdir()) == before
        return result.stderr

    def pack(self, graph, name="model.pkg"):
        Path("graph.ir").write_text(graph)
        self("pack", "graph.ir", "-o", name)
        return name

    def identity(self):
        return self.pack("graph(%x : Tensor):\n  return (%x)")

    def save(self, name, array):
        np.save(name, array)
        return name


@pytest.fixture
def cli(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return CommandLine()
