"""Installs groups of the packages that environment.yml pins. It never removes anything.

It runs before the environment exists, so it uses only the standard library of whatever Python 3.8+ there is.
"""

from __future__ import annotations

import argparse
import asyncio
import fnmatch
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
CHANNEL = "conda-forge"


class Package(NamedTuple):
    name: str
    version: str
    build: str = "*"

    def spec(self) -> str:
        return f"{self.name} {self.version}.* {self.build}"

    def is_met_by(self, installed: Package | None) -> bool:
        return (
            installed is not None
            and f"{installed.version}.".startswith(f"{self.version}.")
            and fnmatch.fnmatchcase(installed.build, self.build)
        )


def read_groups(path: Path) -> dict[str, list[Package]]:
    """The `- name=version[=build]` lines below each `# group: name` comment."""
    groups: dict[str, list[Package]] = {}
    current = None
    for line in map(str.strip, path.read_text(encoding="utf-8").splitlines()):
        if line.startswith("# group:"):
            current = groups.setdefault(line.partition(":")[2].strip(), [])
        elif line.startswith("- ") and current is not None:
            current.append(Package(*line[2:].partition("#")[0].strip().split("=")))
    return groups


def read_installed(prefix: Path) -> dict[str, Package]:
    # Records are called name-version-build.json, and only the name may hold a dash.
    packages = (Package(*record.stem.rsplit("-", 2)) for record in prefix.glob("conda-meta/*-*-*.json"))
    return {package.name: package for package in packages}


def install_with_micromamba(prefix: Path, specs: list[str]) -> None:
    action = "install" if (prefix / "conda-meta").is_dir() else "create"
    options = ["--yes", "--quiet", "--prefix", str(prefix), "--override-channels", "--channel", CHANNEL]
    subprocess.run(["micromamba", action, *options, *specs], check=True)


def find_pip(scratch: Path) -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip"]
    # Python carries a copy of pip for new virtual environments, unless its distribution splits that off too.
    if subprocess.run([sys.executable, "-m", "venv", str(scratch / "venv")], capture_output=True).returncode != 0:
        sys.exit("provision: install micromamba, or Python's pip (Debian calls it python3-pip), and try again")
    return [str(scratch / "venv/bin/python"), "-m", "pip"]


def install_with_rattler(prefix: Path, specs: list[str]) -> None:
    with tempfile.TemporaryDirectory(prefix="modelrun-provision-") as folder:
        scratch = Path(folder)
        options = ["--quiet", "--only-binary", ":all:", "--no-user", "--target", str(scratch / "packages")]
        requirements = ROOT / "scripts/requirements.txt"
        command = [*find_pip(scratch), "install", *options, "--requirement", str(requirements)]
        subprocess.run(command, check=True, env={**os.environ, "PIP_ROOT_USER_ACTION": "ignore"})
        sys.path.insert(0, str(scratch / "packages"))
        asyncio.run(solve_and_install(prefix, specs))


async def solve_and_install(prefix: Path, specs: list[str]) -> None:
    import rattler

    # rattler makes the environment equal to the solution, so what is there must be asked for again.
    present = [rattler.PrefixRecord.from_path(record) for record in prefix.glob("conda-meta/*.json")]
    solution = await rattler.solve(
        [CHANNEL],
        [*specs, *read_installed(prefix)],
        locked_packages=present,
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(solution, prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    groups = read_groups(ROOT / "environment.yml")
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("groups", nargs="+", choices=list(groups), metavar="GROUP", help=", ".join(groups))
    parser.add_argument("--prefix", type=Path, default=ROOT / ".conda", help="the environment's folder")
    arguments = parser.parse_args()
    prefix = arguments.prefix.resolve()

    installed = read_installed(prefix)
    wanted = [package for name in ["libraries", *arguments.groups] for package in groups[name]]
    # An interrupted run may have linked the pinned packages but not all that they need.
    unfinished = prefix.with_name(prefix.name + ".unfinished")
    if not unfinished.exists() and all(package.is_met_by(installed.get(package.name)) for package in wanted):
        return

    # Repeating the pins of the groups that are already there keeps the solver from moving them.
    kept = [package for group in groups.values() for package in group if package.name in installed]
    specs = sorted({package.spec() for package in [*wanted, *kept]})
    print(f"Installing the {', '.join(arguments.groups)} packages from {CHANNEL} into {prefix}", file=sys.stderr)
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    unfinished.touch()
    try:
        (install_with_micromamba if shutil.which("micromamba") else install_with_rattler)(prefix, specs)
    except subprocess.CalledProcessError as error:
        sys.exit(f"provision: {Path(error.cmd[0]).name} failed with status {error.returncode}")
    unfinished.unlink()


if __name__ == "__main__":
    main()
