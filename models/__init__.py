"""Recipes that turn well-known models into packages: `python -m models --help`."""
