"""Builds one host on modelrun and on libtorch, and prints the latency of its calls to a streaming model."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch

from tools.bench.latency import model

MODES = {"steady": "a steady call", "turning": "setting a float, then a call"}


def build_hosts(folder: Path) -> dict[str, Path]:
    command = shutil.which("modelrun")
    if command is None:
        sys.exit("modelrun is not on the PATH")
    prefixes = {
        "modelrun": Path(command).parents[1],
        "libtorch": torch.utils.cmake_prefix_path,
    }
    # The environment has the libraries that libtorch needs, among them a C++ library that is newer than the system's.
    linking = f"-DCMAKE_EXE_LINKER_FLAGS=-L{sys.base_prefix}/lib -Wl,-rpath,{sys.base_prefix}/lib"
    for name, prefix in prefixes.items():
        options = [
            f"-DCMAKE_PREFIX_PATH={prefix}",
            f"-DLIBRARY={name}",
            "-DCMAKE_BUILD_TYPE=Release",
            "-GNinja",
            linking,
        ]
        subprocess.run(
            ["cmake", "-S", Path(__file__).parent, "-B", folder / name, *options], stdout=sys.stderr, check=True
        )
        subprocess.run(["cmake", "--build", folder / name], stdout=sys.stderr, check=True)
    return {name: folder / name / "host" for name in prefixes}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.bench.latency", description=__doc__)
    parser.add_argument("--rounds", type=int, default=4, help="how many turns each library gets")
    parser.add_argument("--calls", type=int, default=2500, help="the length of a turn")
    parser.add_argument("--folder", type=Path, default=Path("build/bench/latency"), help="where the hosts are built")
    parser.add_argument("--prepare-only", action="store_true", help="build the hosts, and time nothing")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.calls) < 1:
        parser.error("--rounds and --calls must be at least 1")
    hosts = build_hosts(arguments.folder)
    path = arguments.folder / "effect.pt"
    model.save(path)
    if arguments.prepare_only:
        return

    times: dict[tuple[str, str], list[float]] = {(mode, name): [] for mode in MODES for name in hosts}
    for _ in range(arguments.rounds):
        for mode in MODES:
            blocks = []
            for name, host in hosts.items():
                output = subprocess.check_output([host, path, str(arguments.calls), mode], text=True)
                block, microseconds = (np.array(line.split(), float) for line in output.splitlines())
                blocks.append(block)
                times[mode, name].extend(microseconds)
            if not np.allclose(blocks[0], blocks[1], rtol=0, atol=1e-4):
                sys.exit("the two hosts give different samples")
    print("| microseconds | library | median | 99.9th percentile | worst |\n| --- | --- | ---: | ---: | ---: |")
    for (mode, name), samples in times.items():
        figures = " | ".join(f"{figure:.0f}" for figure in np.percentile(samples, [50, 99.9, 100]))
        print(f"| {MODES[mode]} | {name} | {figures} |")


if __name__ == "__main__":
    main()
