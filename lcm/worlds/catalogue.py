"""Every world, by the name that `lcm generate` takes."""

from collections.abc import Callable

from lcm.errors import InputError
from lcm.worlds.drawn_at_random import random_world
from lcm.worlds.mechanical import Law, MechanicalWorld, Node, Predicate, Term
from lcm.worlds.solids import Solids
from lcm.worlds.sprites import Sprites
from lcm.worlds.strip import Strip
from lcm.worlds.tabletop import Tabletop
from lcm.worlds.wild import wild_world
from lcm.worlds.world import World


def two_parents(seed: int) -> MechanicalWorld:
    """An object may rest on one object and be shaded by another. There is one such world, whatever the seed."""
    nodes = {
        "size": Node(Law(noise="uniform")),
        "hue": Node(Law(noise="uniform")),
        "x": Node(Law(noise="uniform", spread=1.5)),
        "y": Node(Law((Term("size", weight=0.3),), "exponential", 0.6)),
        "brightness": Node(Law((Term("light", "saturating", 0.6),), "gumbel", 0.7)),
        "tint": Node(Law((Term("hue", "valley", 0.5),), "laplace", 0.8)),
    }
    rests = {"x": Law((Term("x"),), spread=0.15), "y": Law((Term("y"), Term("size", weight=0.3)), "laplace", 0.12)}
    shaded = {
        "brightness": Law((Term("size", "hinge", -0.9, -1.0),), spread=0.15),
        "tint": Law((Term("hue", "saturating"),), spread=0.15),
    }
    predicates = {"rests_on": Predicate(rests, 0.6), "shaded_by": Predicate(shaded, 0.6, forest=1)}
    return MechanicalWorld(nodes, {"light": Node(Law(noise="uniform"))}, predicates, {"block": 1.0}, (3, 5))


def rare_class(seed: int) -> MechanicalWorld:
    """Three classes obey the same mechanisms, and one object in 1,000 is of the third. One world for all seeds."""
    nodes = {
        "size": Node(Law(noise="uniform")),
        "mass": Node(Law((Term("size", "hinge"),), "laplace", 0.6)),
        "speed": Node(Law((Term("mass", "saturating", -0.8), Term("size", weight=0.5)), "gumbel", 0.6)),
        "heat": Node(Law((Term("speed", "valley", 0.8),), spread=0.6)),
    }
    return MechanicalWorld(nodes, {}, {}, {"common": 0.6, "frequent": 0.399, "rare": 0.001}, (1, 3))


WORLDS: dict[str, Callable[[int], World]] = {
    "tabletop": Tabletop,
    "solids": Solids,
    "sprites": Sprites,
    "strip": Strip,
    "random": random_world,
    "messy": lambda seed: random_world(seed, messy=True),
    "null": lambda seed: random_world(seed, predicates=0, density=0.0),
    "wide": lambda seed: random_world(seed, attributes=32, objects=(16, 16), predicates=2),
    "wild": wild_world,
    "confounded": lambda seed: wild_world(seed, objects=(2, 6), predicates=seed % 2, hidden=["scene"], tame=True),
    "two-parents": two_parents,
    "rare-class": rare_class,
}


def make_world(name: str, seed: int = 0) -> World:
    if name not in WORLDS:
        raise InputError(f"there is no world {name!r}; the worlds are {', '.join(WORLDS)}")
    return WORLDS[name](seed)
