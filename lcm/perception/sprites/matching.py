"""Matching each scene's bag of labels to its slots, for all scenes at once and without leaving the device."""

import torch
from torch import Tensor
from torch.nn import functional

_BARRED = -1e3  # The score of an empty slot, far below any label's.


@torch.no_grad()
def match_labels(scores: Tensor, present: Tensor, labels: Tensor) -> Tensor:
    """[S, K, L] one-hot, and 0 for a slot that gets none, from log-probabilities [S, K, L] and bags [S, any].

    A bag is padded with −1. It may hold more labels than there are `present` [S, K] slots, or fewer.
    """
    slots, classes = scores.shape[1:]
    side = max(slots, labels.shape[1])
    bags = functional.pad(labels, (0, side - labels.shape[1]), value=-1)
    chosen = bags[..., None] == torch.arange(classes, device=bags.device)  # [S, side, L]
    gain = scores.nan_to_num().clamp_min(-30).masked_fill(~present[..., None], _BARRED) @ chosen.mT.to(scores)
    square = torch.cat([gain, (_BARRED * (bags >= 0)).to(gain)[:, None].expand(-1, side - slots, -1)], 1)
    return (chosen.take_along_dim(_assign(square)[:, :slots, None], 1) & present[..., None]).to(scores)


def _assign(gain: Tensor) -> Tensor:
    """[S, N, N] -> [S, N]: a column for each row, by 2-opt: the best exchange between two rows, repeated.

    The number of rounds is fixed, so the result may fall a little short of the best.
    """
    scenes, side, _ = gain.shape
    columns = torch.arange(side, device=gain.device).repeat(scenes, 1)
    for _ in range(side + side // 2):
        held = gain.gather(2, columns[:, None].expand(-1, side, -1))
        change = held - held.diagonal(dim1=1, dim2=2)[..., None]
        best = (change + change.mT).flatten(1).argmax(1)
        pair = torch.stack([best // side, best % side], 1)
        columns = columns.scatter(1, pair, columns.gather(1, pair.flip(1)))
    return columns
