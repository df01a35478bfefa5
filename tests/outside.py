"""Builds and runs programs against an installation, as someone outside this repository would."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).parent.parent
DIGITS = ROOT / "models/digits.pkg"
DIGIT = ROOT / "models/digit.npy"
VERSION_1 = ROOT / "tests/fixtures/format_v1.pkg"
# The installation that the tests run against.
PREFIX = Path(shutil.which("modelrun")).parent.parent
BARE_ENVIRONMENT = {"PATH": os.defpath}


def run(*command, cwd=None, env=BARE_ENVIRONMENT, status=0):
    """Returns the standard output."""
    finished = subprocess.run(list(map(str, command)), cwd=cwd, env=env, capture_output=True, text=True)
    assert finished.returncode == status, finished.stdout[-4000:] + finished.stderr[-4000:]
    return finished.stdout


def build_with_cmake(source, prefix, folder):
    cmake = shutil.which("cmake")
    source = shutil.copytree(source, folder / "source")
    run(cmake, "-S", source, "-B", folder, f"-DCMAKE_PREFIX_PATH={prefix}")
    run(cmake, "--build", folder)


def build_with_pkg_config(source, prefix, program):
    compiler = ["cc", "-std=c99", "-pedantic"] if source.suffix == ".c" else ["c++", "-std=c++20"]
    search = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = run(shutil.which("pkgconf"), "--cflags", "--libs", "modelrun", env=search)
    run(*compiler, "-Wall", "-Werror", source, *shlex.split(flags), "-o", program)
    return program


def libraries_of(binary):
    """The files that the dynamic loader picks."""
    lines = run("ldd", binary).splitlines()
    return [Path(line.partition(" => ")[2].rpartition(" (")[0]).resolve() for line in lines if " => " in line]
