"""Drawing scenes from a model: freely, with given labels, or with given relations too."""

from collections.abc import Sequence

import torch

from lcm.composing.composition import Composition, GenerativeModel, Triple, pictured, place_of, repeated_links
from lcm.data.scenes import Scenes
from lcm.errors import InputError
from lcm.scm.model import triples_of
from lcm.scm.sampling import draw_links, realise

MOST_OBJECTS = 255  # As many as a mask of bytes can number.
PLACED_PAIRS = 64  # Drawn to see where a predicate puts its subject.
ALIGNED = 0.7  # The least mean cosine between that direction and a word's: 45°.
PLACES = {"on": (0, -1), "above": (0, -1), "below": (0, 1), "under": (0, 1), "left-of": (-1, 0), "right-of": (1, 0)}
"""Words for a predicate, by where it puts the subject in the picture: (x, y) with y down."""


def sample(
    model: GenerativeModel, scenes: int, seed: int, labels: Sequence[int] | None, triples: Sequence[Triple] | None
) -> Composition:
    """Counts and labels that are not given are drawn independently, and scene attributes along their own edges."""
    if scenes < 1 or (labels is not None and not 0 < len(labels) <= MOST_OBJECTS):
        raise InputError(f"ask for at least one scene, of 1 to {MOST_OBJECTS} objects")
    g_z, generator = model.g_z.to(model.device, torch.float64), torch.Generator().manual_seed(seed)

    def uniform(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64).to(model.device)

    variables, label = g_z.expansion.variables[: g_z.expansion.named], g_z.expansion.variables[-1]
    if labels is None:
        count = torch.searchsorted(g_z.sizes.cumsum(0)[:-1], uniform(scenes))
        kinds = label.draw(uniform(scenes, max(len(g_z.sizes) - 1, 1))).long()
    else:
        kinds = torch.tensor(labels, device=model.device).expand(scenes, -1)
        count = torch.full_like(kinds[:, 0], len(labels))
    size = g_z.expansion.attributes
    blank = Scenes(
        identity=torch.arange(scenes, device=model.device),
        count=count,
        labels=kinds.masked_fill(torch.arange(kinds.shape[1], device=model.device) >= count[:, None], -1),
        values=torch.full((*kinds.shape, size), torch.nan, dtype=torch.float64, device=model.device),
        scene_values=torch.cat([uniform(scenes, 0), *(each.draw(uniform(scenes, 1)) for each in variables[size:])], 1),
    )
    if g_z.scene is not None:
        quantiles, shared = (uniform(each, scenes) for each in (len(variables) - size, len(g_z.scene.expansion.hidden)))
        blank = g_z.with_scene_values(blank, quantiles, hidden=torch.special.ndtri(shared))
    scene, own = blank.rows[0], g_z.expansion.per_object
    hidden = [uniform(len(scene)) if each in own else uniform(scenes)[scene] for each in g_z.expansion.hidden]
    table = g_z.table(blank, hidden=torch.special.ndtri(torch.stack(hidden)) if hidden else None)
    if triples is None:
        links = draw_links(g_z.structure, table, uniform(len(g_z.structure.forests()), 2, len(table)))
    else:
        links = repeated_links(model, triples, scenes, kinds.shape[1])
    objects = g_z.with_values(blank, realise(g_z.structure, table, links, uniform(size, len(table))))
    return pictured(model, objects, triples_of(table, links))


def parse_order(model: GenerativeModel, order: str) -> tuple[list[int], list[Triple]]:
    """The labels and relations of "cube on pyramid, torus": chains of label, predicate, label, and so on."""
    labels: list[int] = []
    triples: list[Triple] = []
    for chain in order.split(","):
        words = chain.split()
        if len(words) % 2 == 0:
            raise InputError(f"{chain.strip()!r}: write LABEL PREDICATE LABEL …, with commas between separate groups")
        first = len(labels)
        labels += [label_of(model, word) for word in words[::2]]
        triples += [(first + n, predicate_of(model, word), first + n + 1) for n, word in enumerate(words[1::2])]
    return labels, triples


def label_of(model: GenerativeModel, word: str | None) -> int:
    """A model without labels takes any word for an object."""
    return place_of(word or "", model.found.labels, "label") if model.found.labels else -1


def predicate_of(model: GenerativeModel, word: str) -> int:
    """A predicate by its name, or by a word of `PLACES`: the one whose subjects lie most nearly that way."""
    predicates = model.graph.predicates
    if word not in PLACES or (renderer := model.encoder.renderer) is None or not predicates:
        return place_of(word, predicates, "predicate")
    label = int(model.g_z.expansion.variables[-1].mass.argmax()) - 1
    fits = []
    for predicate in range(len(predicates)):
        pairs = sample(model, PLACED_PAIRS, 0, [label, label], [(0, predicate, 1)]).objects
        centre = renderer.centres(pairs)
        way = torch.nn.functional.normalize(centre[:, 0] - centre[:, 1], dim=1).mean(0)
        fits.append(float(way @ way.new_tensor(PLACES[word])))
    if max(fits) < ALIGNED:
        raise InputError(f"none of the model's predicates ({', '.join(predicates)}) puts one object {word} another")
    return fits.index(max(fits))
