"""Writes the archive that checks the GPU backend on another machine. It runs in the environment, after a build."""

import argparse
import importlib.metadata
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from bundle import Bundle
from provision import ROOT

NAME = "modelrun-gpu-check"
MOST_BYTES = 50_000_000
SITE_PACKAGES = "lib/python3.12/site-packages"
SOURCES = [
    "pyproject.toml",
    "models/*.*",
    "tests/*.py",
    "tests/conformance/invariants.py",
    "tests/ops/**/*.py",
    "tests/gpu/*.py",
    "tools/gpu_check/*.py",
]
# It needs timm, and the check runs the same models at full size.
LEFT_OUT = "tests/gpu/test_models.py"
# What the tests need beyond PyTorch, torchvision and transformers.
TEST_PACKAGES = ["pytest", "iniconfig", "pluggy", "pygments", "hypothesis", "sortedcontainers"]


def copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def install_product(build: Path, folder: Path) -> None:
    for component in ("runtime", "python", "cuda"):
        subprocess.run(
            ["cmake", "--install", build, "--prefix", folder, "--strip", "--component", component], check=True
        )
    if not (folder / "lib/libmodelrun_cuda.so").exists():
        sys.exit("gpu_bundle: the GPU plug-in was not built: it needs the CUDA toolkit 13 and cuDNN 9")
    bundle = Bundle(Path(sys.prefix), folder, "strip", build / "libmodelrun_no_crypto.so", borrowed=[])
    for pattern in ("bin/modelrun", "lib/libmodelrun*.so.*", f"{SITE_PACKAGES}/modelrun/_native*.so"):
        for binary in folder.glob(pattern):
            bundle.relink_own(binary)
    bundle.copy_licences()


def add_checks(folder: Path) -> None:
    copy(ROOT / "tools/gpu_check/check-gpu", folder / "check-gpu")
    for pattern in SOURCES:
        for source in set(ROOT.glob(pattern)) - {ROOT / LEFT_OUT}:
            copy(source, folder / source.relative_to(ROOT))
    for package in TEST_PACKAGES:
        for file in importlib.metadata.files(package) or []:
            if file.parts[0] != ".." and file.suffix != ".pyc":
                copy(Path(file.locate()), folder / SITE_PACKAGES / file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="CMake's build folder")
    parser.add_argument("--output", type=Path, default=ROOT / f"dist/{NAME}.tar.xz")
    arguments = parser.parse_args()
    arguments.output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, NAME)
        install_product(arguments.build, folder)
        add_checks(folder)
        with tarfile.open(arguments.output, "w:xz", preset=1) as archive:
            archive.add(folder, NAME)
    size = arguments.output.stat().st_size
    print(f"{arguments.output}: {size / 1e6:.1f} MB")
    if size > MOST_BYTES:
        sys.exit(f"gpu_bundle: that is over {MOST_BYTES / 1e6:.0f} MB")


if __name__ == "__main__":
    main()
