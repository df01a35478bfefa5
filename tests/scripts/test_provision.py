import subprocess
import sys
import tomllib

import pytest

from scripts import provision
from scripts.provision import Package

GROUPS = provision.read_groups(provision.ROOT / "environment.yml")
TO_BUILD = GROUPS["libraries"] + GROUPS["build"]


def test_every_package_is_pinned_and_in_one_group():
    lines = (provision.ROOT / "environment.yml").read_text().partition("dependencies:")[2].splitlines()
    names = [package.name for group in GROUPS.values() for package in group]
    assert len(set(names)) == sum(line.strip().startswith("- ") for line in lines)
    assert "pytorch" not in [package.name for package in TO_BUILD]


def test_pip_builds_with_the_pinned_nanobind():
    requires = tomllib.loads((provision.ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    (pin,) = (package for package in TO_BUILD if package.name == "nanobind")
    assert f"nanobind=={pin.version}" in requires


@pytest.mark.parametrize(
    ("version", "build", "met"), [("3.12.4", "omp_1", True), ("3.120", "omp_1", False), ("3.12", "tbb_1", False)]
)
def test_a_pin_matches_whole_parts_of_the_version_and_the_build(version, build, met):
    assert Package("x", "3.12", "omp*").is_met_by(Package("x", version, build)) == met


@pytest.fixture
def run(tmp_path):
    """Provisions an environment that has the build group, with a micromamba that only repeats its arguments."""
    (tmp_path / "env/conda-meta").mkdir(parents=True)
    for package in TO_BUILD:
        (tmp_path / f"env/conda-meta/{package.name}-{package.version}-{package.build.replace('*', '0')}.json").touch()
    (tmp_path / "micromamba").write_text('#!/bin/sh\necho "$@"\nexit $STATUS\n')
    (tmp_path / "micromamba").chmod(0o755)

    def provision_group(group, status=0):
        command = [sys.executable, provision.__file__, group, "--prefix", tmp_path / "env"]
        environment = {"PATH": str(tmp_path), "STATUS": str(status)}
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    return provision_group


def test_an_installed_group_costs_nothing(run):
    result = run("build")
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_adding_a_group_keeps_the_pins_of_the_others(run):
    command = run("lint").stdout
    assert command.startswith("install ")
    assert all(package.spec() in command for package in TO_BUILD + GROUPS["lint"])
    assert "pytorch" not in command


def test_an_interrupted_installation_is_finished_by_the_next_run(run):
    assert "micromamba failed with status 3" in run("lint", status=3).stderr
    assert run("build").stdout.startswith("install ")
    assert run("build").stdout == ""
