"""Turns the programs that torch.export makes into a package."""
