"""A fixed convolution that decorrelates neighbouring pixels and the colour channels."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad, unfold

_SIDE = 5
FILTER_SHAPE = 3, 3, _SIDE, _SIDE
_RIDGE = 0.01
"""Added to each eigenvalue, as a fraction of their mean, to limit the amplification of noise."""


def fit_whitening_filter(images: Tensor) -> Tensor:
    """Return the filter that computes the centre pixel of the ZCA transform of each patch.

    Its output has a mean square of 1 on ``images``, which are normalised and (N, 3, H, W).
    """
    patches = unfold(_pad_edges(images), _SIDE).transpose(0, 1).flatten(1).double()
    moments = patches @ patches.T / patches.shape[1]
    eigenvalues, eigenvectors = torch.linalg.eigh(moments)
    ridge = _RIDGE * float(eigenvalues.mean()) or 1.0
    zca = (eigenvectors * (eigenvalues + ridge).rsqrt()) @ eigenvectors.T
    centre_rows = zca.view(3, _SIDE**2, -1)[:, _SIDE**2 // 2]
    mean_square = float((centre_rows @ patches).square().mean()) or 1.0
    return (centre_rows / mean_square**0.5).float().view(FILTER_SHAPE)


def apply_whitening_filter(images: Tensor, whitening_filter: Tensor) -> Tensor:
    """Return normalised (N, 3, H, W) ``images`` after the filter, at the same size."""
    return conv2d(_pad_edges(images), whitening_filter)


def _pad_edges(images: Tensor) -> Tensor:
    return pad(images, (_SIDE // 2,) * 4, mode="replicate")
