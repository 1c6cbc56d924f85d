"""What is shown to users: their names and labels made safe, and the scores that tell something."""

from collections.abc import Mapping


def printable(text: str) -> str:
    """The text with control characters spelt out: a terminal would obey them, and XML cannot hold them."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def printable_lines(text: str) -> str:
    """The same for a message of several lines."""
    return "\n".join(map(printable, text.split("\n")))


def worth_showing(metrics: Mapping[str, float]) -> dict[str, float]:
    """Without the F1 of a scope in which neither graph has an edge, which is 1 only by convention."""
    scopes = [name.removeprefix("true_") for name in metrics if name.startswith("true_")]
    vacuous = {f"f1_{scope}" for scope in scopes if not metrics[f"true_{scope}"] and not metrics[f"shd_{scope}"]}
    return {name: value for name, value in metrics.items() if name not in vacuous}
