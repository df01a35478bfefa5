"""Turns a Hugging Face repository into a package, by its task and never by its architecture."""
