"""Backgrounds by robust PCA (De la Torre & Black, 2001), with objects and their shadows as the outliers."""

from functools import cached_property

import torch
from torch import Tensor, nn

from lcm.perception.sprites import thresholds
from lcm.perception.sprites.tensors import median, ridge_solve
from lcm.perception.sprites.thresholds import TOLERANCES

RANK = 12


class Background(nn.Module):
    """background = mean + code · basis. Codes are principal components, in root-mean-square colour units."""

    mean: Tensor
    basis: Tensor
    contrast: Tensor  # the typical colour distance between an object and the background behind it

    def __init__(self, height: int, width: int) -> None:
        super().__init__()
        self.stride = max(1, round((height * width / thresholds.PROBED_PIXELS) ** 0.5))
        self.register_buffer("mean", torch.zeros(3, height, width))
        self.register_buffer("basis", torch.zeros(RANK, 3, height, width))
        self.register_buffer("contrast", torch.tensor(0.5))

    @cached_property
    def rank(self) -> int:
        """The components in use, at least 1. They come first, and the basis is 0 after them."""
        return max(1, int(self.basis.flatten(1).any(1).sum()))

    def forward(self, code: Tensor) -> Tensor:
        """[S, RANK] -> [S, 3, H, W]."""
        return torch.tensordot(code[:, : self.rank], self.basis[: self.rank], 1).add_(self.mean)

    def encode(self, images: Tensor) -> Tensor:
        """[S, 3, H, W] -> [S, RANK], by iteratively reweighted least squares."""
        centred, basis = self._probe(images) - self._probe(self.mean), self._probe(self.basis[: self.rank])
        residual, products = _levelled(centred), _products(basis)
        for tolerance in TOLERANCES:
            code = _codes(centred, basis, products, _weights(residual, tolerance))
            residual = torch.addmm(centred.flatten(1), code, basis.flatten(1), alpha=-1).view_as(centred)
        return nn.functional.pad(code, (0, RANK - self.rank))

    def fit(self, images: Tensor) -> None:
        """Find the scenes' codes on the probed pixels, then regress every pixel on them."""
        mean = images.median(0).values
        code = _factorise(self._probe(images) - self._probe(mean))
        centred = (images - mean).flatten(2)
        residual = _levelled(centred)
        for tolerance in TOLERANCES[1:]:
            offset, basis = _basis(centred, code, _weights(residual, tolerance))
            residual = centred - offset - torch.tensordot(code, basis, 1)
        self._set_principal(mean.flatten(1) + offset, code, basis)
        distance = residual.square().sum(1).sqrt()
        apart = distance[distance > thresholds.OBJECT_DISTANCE + thresholds.OBJECT_MEDIANS * distance.median()]
        if len(apart):
            self.contrast.copy_(apart.kthvalue(1 + len(apart) * 3 // 4).values)

    def _set_principal(self, mean: Tensor, code: Tensor, basis: Tensor) -> None:
        centre = code.mean(0)
        spread = torch.linalg.qr(code - centre).R / len(code) ** 0.5
        _, strength, axes = torch.linalg.svd(spread @ basis.flatten(1), full_matrices=False)
        visible = strength / axes.shape[1] ** 0.5 > thresholds.VISIBLE_COMPONENT
        axes = axes * axes.sum(1, keepdim=True).sign() * axes.shape[1] ** 0.5 * visible[:, None]
        self.mean.copy_((mean + torch.tensordot(centre, basis, 1)).view_as(self.mean))
        self.basis.zero_()[: len(axes)] = axes.unflatten(1, self.mean.shape)

    def _probe(self, images: Tensor) -> Tensor:
        return images[..., :: self.stride, :: self.stride].flatten(-2)


def _factorise(centred: Tensor) -> Tensor:
    """[S, 3, P] -> codes [S, R]. Components are added while they help most pixels, as one for objects would not."""
    code, residual = centred.new_zeros(len(centred), 0), centred
    weights = _weights(_levelled(centred), TOLERANCES[1])
    for _ in range(RANK):
        rest = (residual * weights[:, None]).flatten(1)
        leading = rest.square().sum(1, keepdim=True)
        for _ in range(8):
            leading = nn.functional.normalize(rest @ (rest.T @ leading), dim=0)
        wider, before = torch.cat([code, leading * rest.norm() / rest.shape[1] ** 0.5], 1), _typical(residual)
        for tolerance in TOLERANCES[2:]:
            offset, basis = _basis(centred, wider, weights)
            basis = basis / basis.square().mean((1, 2), keepdim=True).sqrt().clamp_min(1e-6)
            wider = _codes(centred - offset, basis, _products(basis), weights)
            residual = centred - offset - torch.tensordot(wider, basis, 1)
            weights = _weights(residual, tolerance)
        if code.shape[1] and _typical(residual) > thresholds.NEEDED_SHARE * before - thresholds.NEEDED_STEP:
            break
        code, weights = wider, _weights(residual, TOLERANCES[1])
    return code


def _levelled(centred: Tensor) -> Tensor:
    """[S, 3, P] less each scene's commonest colour: the residual before anything is known."""
    return centred - median(centred)


def _typical(residual: Tensor) -> Tensor:
    return median(residual.square().sum(1)).sqrt().mean()


def _weights(residual: Tensor, tolerance: float) -> Tensor:
    """[S, 3, P] -> [S, P]: Geman-McClure weights, at a scale set by each scene's median error."""
    squares = residual.square().sum(1)
    scale = thresholds.INLIER_MEDIANS * median(squares[:, ::5]) + tolerance**2
    return (scale / (scale + squares)).square_()


def _products(basis: Tensor) -> Tensor:
    """[R, 3, P] -> [P, R, R]"""
    return (basis[:, None] * basis).sum(2).permute(2, 0, 1)


def _codes(centred: Tensor, basis: Tensor, products: Tensor, weights: Tensor) -> Tensor:
    """[S, R]: each scene's weighted regression on the basis."""
    gram = torch.tensordot(weights, products, 1)
    return ridge_solve(gram, (centred * weights[:, None]).flatten(1) @ basis.flatten(1).T, 1e-2)


def _basis(centred: Tensor, code: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Each pixel's weighted regression on the codes: an offset [3, P] and a basis [R, 3, P]."""
    design = nn.functional.pad(code, (1, 0), value=1.0)
    gram = torch.tensordot(weights.T, design[:, :, None] * design[:, None, :], 1)
    moments = torch.tensordot(design.T, centred * weights[:, None], 1).permute(2, 0, 1)
    solution = ridge_solve(gram, moments, 1e-6 * len(code)).permute(1, 2, 0)
    return solution[0], solution[1:]
