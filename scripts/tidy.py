"""Runs clang-tidy over a build's sources. Further arguments are run-clang-tidy's, such as patterns of files.

Half of clang-tidy's time would go to parsing the headers that the build precompiles, since it cannot read GCC's form
of them. Clang looks for a form of its own beside each, so this makes one while it runs.
"""

import json
import shlex
import subprocess
import sys
from pathlib import Path


def main(build: str, *arguments: str) -> int:
    precompiled: list[Path] = []
    try:
        for entry in json.loads(Path(build, "compile_commands.json").read_text()):
            if not entry["file"].endswith("cmake_pch.hxx.cxx"):
                continue
            precompiled.append(Path(entry["file"]).with_suffix(".pch"))
            precompiled[-1].unlink(missing_ok=True)
            _, *options = shlex.split(entry["command"])
            command = ["clang++-22", *options, "-fpch-instantiate-templates", "-o", str(precompiled[-1])]
            subprocess.run(command, cwd=entry["directory"], check=True)
        own_sources = r"(?!.*/\.conda/|.*/cmake_pch)"
        return subprocess.call(["run-clang-tidy", "-p", build, "-quiet", "-source-filter", own_sources, *arguments])
    finally:
        for path in precompiled:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
