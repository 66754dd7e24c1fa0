"""Text for people to read."""


def printable(text: str) -> str:
    """Spells out control and invisible characters, so that they cannot steer a terminal or hide from a reader."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def describe_size(size: int) -> str:
    return f"{size >> 20} MiB" if size % 2**20 == 0 else f"{size:,} bytes"
