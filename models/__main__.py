"""Writes the package of one well-known model, and optionally inputs to try it on."""

import argparse
from pathlib import Path

import numpy as np

from models.catalog import RECIPES


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m models", description=__doc__)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("-o", "--output", type=Path, required=True, help="the package to write")
    parser.add_argument("--inputs", type=Path, help="an .npz file to write the example inputs to")
    parser.add_argument("--small", action="store_true", help="a few narrow layers with random weights: no download")
    options = parser.parse_args()

    recipe = RECIPES[options.name]
    module, calls = recipe.prepare(options.small)
    recipe.export(module, calls[0], options.output)
    if options.inputs:
        np.savez(options.inputs, **{name: tensor.numpy() for name, tensor in calls[0].items()})


if __name__ == "__main__":
    main()
