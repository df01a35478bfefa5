"""Holds a converted method against PyTorch."""
