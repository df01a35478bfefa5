"""The benchmark: modelrun and its peers, taken in turn. Run it with `python -m tools.bench`."""
