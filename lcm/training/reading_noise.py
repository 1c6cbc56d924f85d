"""Noise that allows for reading errors, in equations that were fitted to annotations and will be applied to pixels."""

from dataclasses import replace

from lcm.discovery.em import EMState, run_em
from lcm.discovery.score import CrossValidatedScore
from lcm.scm.equation import Equation
from lcm.scm.likelihood import Structure


def with_reading_noise(structure: Structure, readings: CrossValidatedScore) -> Structure:
    """The same mechanisms, each with the noise that EM gives it on the `readings`, where that is the wider.

    Under the annotations' own noise, a tight relation would lose every pair that is read a little wrongly.
    """
    start = EMState.of(readings, structure).posterior
    refitted = run_em(readings, structure, start, released=readings.expansion.effects).structure

    def widened(olds: tuple[Equation, ...], news: tuple[Equation, ...]) -> tuple[Equation, ...]:
        return tuple(
            replace(new, mechanism=old.mechanism) if new.spread[0] > old.spread[0] else old
            for old, new in zip(olds, news, strict=True)
        )

    pairs = zip(structure.relations, refitted.relations, strict=True)
    relations = tuple(replace(old, equations=widened(old.equations, new.equations)) for old, new in pairs)
    return Structure(widened(structure.base, refitted.base), relations)
