"""Turns PyTorch programs into packages. Everything here needs torch."""
