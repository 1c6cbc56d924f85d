"""Sums over all the ways in which a scene's objects can act on each other: Tutte's directed matrix-tree theorem."""

from functools import cached_property

import torch
from torch import Tensor

from lcm.scm.constants import LARGEST_LOG_WEIGHT


class Pairs:
    """The P ordered pairs (subject, object) of objects that share a scene, an object with itself included.

    Objects are numbered scene by scene. Pairs are grouped by the size k of their scene, largest first, and each group
    is laid out as [k subjects, k objects, scenes], so that elimination works on whole slices. With `slots`, every
    scene has so many rows, and a pair is `distinct` only if both of its rows hold an object.
    """

    def __init__(self, count: Tensor, slots: int | None = None) -> None:
        self.count = count
        rows = count if slots is None else torch.full_like(count, slots)
        first = rows.cumsum(0) - rows
        if slots is None:
            self.groups = [(k, (count == k).nonzero()[:, 0]) for k in reversed(count[count > 1].unique().tolist())]
        else:
            self.groups = [(slots, torch.arange(len(count), device=count.device))] if slots > 1 else []
        subjects, objects = [count.new_zeros(0)], [count.new_zeros(0)]
        for k, scenes in self.groups:
            members = first[scenes] + torch.arange(k, device=count.device)[:, None]
            subjects.append(members[:, None].expand(k, k, -1).flatten())
            objects.append(members[None].expand(k, k, -1).flatten())
        self.subject, self.object = torch.cat(subjects), torch.cat(objects)
        self.distinct = self.subject != self.object
        if slots is None:
            self.size = count.repeat_interleave(count)[self.subject]
        else:
            self.size = count[self.subject // slots]
            self.distinct &= self.subject.maximum(self.object) % slots < self.size

    def __len__(self) -> int:
        return len(self.subject)

    @cached_property
    def by_subject(self) -> Tensor:
        """[P]: the pairs in order of their subjects."""
        return self.subject.argsort(stable=True)

    def blocks(self, values: Tensor) -> dict[int, Tensor]:
        """[P] as a [k, k, scenes] block for each size k."""
        parts = values.split([k * k * len(scenes) for k, scenes in self.groups])
        return {k: part.view(k, k, -1) for (k, _), part in zip(self.groups, parts, strict=True)}

    def turned(self, values: Tensor) -> Tensor:
        """[P]: each pair's value moved to the pair with subject and object exchanged."""
        return torch.cat([values[:0], *(block.transpose(0, 1).flatten() for block in self.blocks(values).values())])


def log_forests(pairs: Pairs, log_weights: Tensor) -> Tensor:
    """[S] float64: log Σ over forests of Π exp(log_weights[r, subject → object]), from `log_weights` [R, P].

    A root has weight 1. With W summed over r, this is log det(diag(W·1 + 1) − W), and its gradient is the posterior
    probability of each triple. Objects are eliminated one at a time, which needs no subtraction; an LU factorisation
    cancels to nothing once two objects explain each other by some 30 nats.

    >>> log_forests(Pairs(torch.tensor([4])), torch.zeros(1, 16)).exp().round()  # Cayley: 5³ forests
    tensor([125.], dtype=torch.float64)
    """
    total = torch.zeros(len(pairs.count), dtype=torch.float64, device=log_weights.device)
    if not pairs.groups:
        return total + log_weights.sum()
    blocks = pairs.blocks(log_weights.double().clamp_max(LARGEST_LOG_WEIGHT).exp().sum(0))
    largest = pairs.groups[0][0]
    weights, roots, logs = total.new_zeros(largest, largest, 0), total.new_zeros(largest, 0), total[:0]
    for k in range(largest, 0, -1):
        if k in blocks:  # the scenes of k objects join those that have been reduced to k
            weights = torch.cat([weights, blocks[k]], dim=-1)
            roots = torch.cat([roots, torch.ones_like(blocks[k][0])], dim=-1)
            logs = torch.cat([logs, torch.zeros_like(blocks[k][0, 0])])
        rest, last = weights.split([k - 1, 1])
        rest, into = rest.split([k - 1, 1], dim=1)
        out = last[:, : k - 1]
        pivot = roots[-1] + out[0].sum(0)
        logs = logs + pivot.log()
        roots = roots[:-1] + into[:, 0] * (roots[-1] / pivot)
        weights = torch.addcmul(rest, into, out / pivot)
    return total.index_put((torch.cat([scenes for _, scenes in pairs.groups]),), logs)


def marginals(pairs: Pairs, log_weights: Tensor) -> tuple[Tensor, Tensor]:
    """`log_forests` [S] and the posterior probability of each triple [R, P], both without gradient."""
    with torch.inference_mode(False), torch.enable_grad():
        leaf = log_weights.detach().clamp_max(LARGEST_LOG_WEIGHT).requires_grad_()
        total = log_forests(pairs, leaf)
        (posterior,) = torch.autograd.grad(total.sum(), leaf)
    return total.detach(), posterior.clamp(0, 1)


def reach(adjacency: Tensor) -> Tensor:
    """[..., n, n] bool: whether a path of one edge or more leads from the column to the row."""
    closure = adjacency.float()
    for _ in range(max(adjacency.shape[-1] - 1, 1).bit_length()):
        closure = (closure + closure @ closure).clamp_max(1)
    return closure > 0


def break_cycles(strength: Tensor) -> Tensor:
    """[S, n, n] bool: the positive entries of `strength`, less the weakest edge on a cycle until none is left."""
    kept = strength > 0
    todo = torch.arange(len(kept), device=kept.device)
    while len(todo):
        cyclic = kept[todo] & reach(kept[todo]).transpose(1, 2)
        left = cyclic.flatten(1).any(1)
        todo, cyclic = todo[left], cyclic[left]
        if len(todo):
            weakest = strength[todo].masked_fill(~cyclic, torch.inf).flatten(1).argmin(1)
            kept[todo, weakest // kept.shape[2], weakest % kept.shape[2]] = False
    return kept
