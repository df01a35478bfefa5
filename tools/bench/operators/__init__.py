"""Times single operators beside eager PyTorch."""
