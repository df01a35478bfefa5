"""Converts TorchScript modules: scripted, traced, frozen, or loaded from a file."""

from modelrun.converter.script.package import build_package

__all__ = ["build_package"]
