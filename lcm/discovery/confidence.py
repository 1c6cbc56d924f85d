"""How sure a claim is, from the evidence for it and the evidence that it needed."""

from statistics import NormalDist

from lcm.discovery import thresholds


def confidence(evidence: float, needed: float) -> float:
    """Φ(z · evidence / needed), a probit with 1/2 at no evidence and `DECIDED` at just enough.

    >>> [round(confidence(each, 20), 2) for each in (0, 20, 1000)]
    [0.5, 0.9, 0.99]
    """
    normal = NormalDist()
    return min(normal.cdf(normal.inv_cdf(thresholds.DECIDED) * max(evidence, 0) / needed), thresholds.SUREST)
