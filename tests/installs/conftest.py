"""Fresh clones of the working tree, and a user's environment to build them in."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from outside import ROOT, run

# What a machine may need to reach its package mirrors and its caches.
INHERITED = re.compile(
    r"HOME|LANG|CCACHE_DIR|CMAKE_BUILD_PARALLEL_LEVEL|(LC|PIP|MAMBA|SSL)_.*|.*_(CA_BUNDLE|PROXY|proxy)"
)


class User:
    """Has a compiler, make, git and Python 3, and whichever further programs are named."""

    def __init__(self, folder, *programs):
        self.folder = folder
        tools = folder / "tools"
        tools.mkdir()
        (tools / "python3").symlink_to(os.environ.get("PYTHON3", sys.executable))
        for program in programs:
            if found := shutil.which(program):
                (tools / program).symlink_to(found)
        (folder / "tmp").mkdir()
        self.environment = {
            **{name: value for name, value in os.environ.items() if INHERITED.fullmatch(name)},
            "PATH": f"{tools}:{os.defpath}",
            "TMPDIR": str(folder / "tmp"),
            # Builds that are laid out alike then compile each file once between them.
            "CXX": shutil.which("c++"),
            "CMAKE_CXX_COMPILER_LAUNCHER": shutil.which("ccache"),
            "CCACHE_BASEDIR": str(folder),
            "CCACHE_SLOPPINESS": "pch_defines,time_macros",
        }

    def run(self, *command, cwd=".", **options):
        return run(*command, cwd=self.folder / cwd, env=self.environment, **options)

    def clone(self, repository, name="modelrun"):
        self.run("git", "clone", repository, name)
        return self.folder / name

    def make_venv(self, python="python3"):
        self.run(python, "-m", "venv", "venv")
        return self.folder / "venv"


@pytest.fixture(scope="session")
def new_user(tmp_path_factory):
    return lambda *programs: User(tmp_path_factory.mktemp("user"), *programs)


@pytest.fixture(scope="session")
def repository(tmp_path_factory):
    """The working tree as it stands, committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", "--initial-branch=main", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run("git", "-c", "user.name=test", "-c", "user.email=", "commit", "--message=Snapshot", cwd=folder)
    return folder


@pytest.fixture(scope="session")
def dist(new_user, repository):
    """What `make dist` wrote. The clone is gone, and its environment with it."""
    user = new_user("micromamba")
    clone = user.clone(repository)
    user.run("make", "dist", cwd=clone)
    kept = Path(shutil.move(clone / "dist", user.folder))
    shutil.rmtree(clone)
    return kept


@pytest.fixture(scope="session")
def wheel(dist):
    (path,) = dist.glob("*.whl")
    return path
