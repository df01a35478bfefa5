"""Runs clang-tidy over a build's sources.

Most of its time would go to the standard headers, again for every source. So it gets the sources of a folder as one
unit, and the headers that the build precompiles. It cannot read GCC's form of those, but Clang looks for a form of its
own beside each, so this makes one while it runs.
"""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

Entry = dict[str, str]
# Highway's sources include themselves, and an unused using-declaration is reported only in a unit's main file.
NEEDS_OWN_UNIT = re.compile(r"foreach_target\.h|^\s*using (?!namespace)\w*::", re.MULTILINE)


def shared_options(entry: Entry) -> tuple[str, ...]:
    """The command without the source and the object file, with which CMake ends it."""
    words = shlex.split(entry["command"])
    return tuple(words[: words.index("-o")])


def join_by_folder(entries: list[Entry], scratch: Path) -> list[dict[str, object]]:
    groups: dict[tuple[Path, str, tuple[str, ...]], list[Path]] = defaultdict(list)
    for entry in entries:
        source = Path(entry["file"])
        place = source if NEEDS_OWN_UNIT.search(source.read_text()) else source.parent
        groups[place, entry["directory"], shared_options(entry)].append(source)
    units: list[dict[str, object]] = []
    for (place, directory, options), sources in groups.items():
        unit = sources[0]
        if len(sources) > 1:
            unit = scratch / f"{len(units)}-{place.name}.cpp"
            unit.write_text("".join(f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in sources))
        units.append({"directory": directory, "file": str(unit), "arguments": [*options, "-c", str(unit)]})
    return units


def main(build: str) -> int:
    precompiled: list[Path] = []
    sources: list[Entry] = []
    try:
        for entry in json.loads(Path(build, "compile_commands.json").read_text()):
            path = Path(entry["file"])
            if path.name == "cmake_pch.hxx.cxx":
                precompiled.append(path.with_suffix(".pch"))
                precompiled[-1].unlink(missing_ok=True)
                _, *options = shlex.split(entry["command"])
                command = ["clang++-22", *options, "-w", "-fpch-instantiate-templates", "-o", str(precompiled[-1])]
                subprocess.run(command, cwd=entry["directory"], check=True)
            elif path.suffix != ".cu" and ".conda" not in path.parts:
                sources.append(entry)
        # Within the project, so that its .clang-tidy applies.
        with tempfile.TemporaryDirectory(dir=Path(build).resolve()) as scratch:
            Path(scratch, "compile_commands.json").write_text(json.dumps(join_by_folder(sources, Path(scratch))))
            return subprocess.call(["run-clang-tidy", "-p", scratch, "-quiet"])
    finally:
        for path in precompiled:
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
