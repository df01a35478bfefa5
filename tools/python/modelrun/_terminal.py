"""Text from a file or a model, made fit for a terminal."""

import re


def printable(text: str) -> str:
    """Spells out the control characters, but for tabs and line feeds."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda match: f"\\x{ord(match[0]):02x}", text)
