"""Users' names and labels, made safe to show."""


def printable(text: str) -> str:
    """The text with control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
