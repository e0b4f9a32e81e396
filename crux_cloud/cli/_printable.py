"""Making text safe to print. A message can quote what a stranger sent."""


def printable(text: str) -> str:
    """Return the text as one line, with nothing that a terminal would obey."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
