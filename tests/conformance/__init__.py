"""Holds the runtime to PyTorch's own database of operator tests, OpInfo. Run it with `python -m tests.conformance`."""
