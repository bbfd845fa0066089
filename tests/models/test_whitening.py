import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter

from nstorm.models.whitening import apply_whitening_filter, fit_whitening_filter


def compute_correlation(first, second):
    return np.corrcoef(first.flatten(), second.flatten())[0, 1]


@pytest.mark.parametrize("scale", [1e-3, 1, 50])
def test_filter_decorrelates_neighbours_and_channels(scale):
    noise = np.random.default_rng(0).normal(size=(40, 3, 24, 20))
    blurred = gaussian_filter(noise, (0, 0.6, 0.6, 0.6))
    images = torch.from_numpy(scale * blurred).float()
    whitened = apply_whitening_filter(images, fit_whitening_filter(images))
    assert whitened.shape == images.shape
    assert whitened.square().mean().item() == pytest.approx(1, abs=1e-4)
    for axis in (1, 2, 3):
        before, after = (
            compute_correlation(*(x.narrow(axis, start, x.shape[axis] - 1) for start in (0, 1)))
            for x in (images, whitened)
        )
        assert before > 0.4 and abs(after) < 0.1


@pytest.mark.parametrize("shape", [(5, 1, 8, 8), (1, 3, 1, 1), (2, 1, 1, 1)])
@pytest.mark.parametrize("scale", [0, 1])
def test_filter_is_finite_for_greyscale_and_constant_images(shape, scale):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    assert fit_whitening_filter(scale * values.expand(-1, 3, -1, -1)).isfinite().all()
