"""Checks the GPU backend on a machine that has a GPU, from the archive that `make gpu-bundle` writes."""
