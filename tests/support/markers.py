"""The markers that a gateway puts in place of what it masks."""

import re


def unsealed(text):
    """Without the seal after each marker, which differs from one state directory to the next."""
    return re.sub(r"(\[REDACTED:[\w-]+\])\[[0-9a-f]{12}\]", r"\1", text)
