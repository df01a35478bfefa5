"""Turns PyTorch programs into packages."""
