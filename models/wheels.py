"""Files that come inside wheels which are not installed."""

import functools
import io
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path


@functools.cache
def wheel(requirement: str) -> zipfile.ZipFile:
    with tempfile.TemporaryDirectory() as folder:
        download = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--only-binary=:all:"]
        subprocess.run([*download, "--dest", folder, requirement], check=True)
        return zipfile.ZipFile(io.BytesIO(next(Path(folder).glob("*.whl")).read_bytes()))


def silero_file(name: str) -> bytes:
    """Silero VAD as its makers ship it: "silero_vad.jit" or "silero_vad.onnx"."""
    return wheel("silero-vad==6.3").read(f"silero_vad/data/{name}")
