"""Property tests of the estimators and projections."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import assert_close

from nstorm.constraints import Simplex
from nstorm.methods.estimators import ema, project_frobenius_ball, storm

VECTORS = st.lists(st.floats(-50, 50), min_size=1, max_size=12).map(
    lambda values: torch.tensor(values, dtype=torch.float64)
)


@given(VECTORS, st.integers(0, 99), st.booleans())
def test_simplex_projection_satisfies_optimality_conditions(point, seed, is_weighted):
    noise = torch.randn(len(point), generator=torch.Generator().manual_seed(seed)).double()
    metric = noise.mul(2).exp() if is_weighted else torch.ones_like(point)
    projection = Simplex().project(point[None], metric[None] if is_weighted else None)[0]
    assert projection.min() >= 0
    assert projection.sum() == pytest.approx(1, abs=1e-8)
    gradient = metric * (projection - point)
    assert gradient @ projection - gradient.min() <= 1e-7 * (1 + gradient.abs().max())


@given(VECTORS, st.floats(0.01, 1))
def test_estimators_start_from_sample_and_storm_stays_exact(values, weight):
    assert storm(None, values, None, weight) is ema(None, values, weight) is values
    assert_close(storm(values, 2 * values, values.clone(), weight), 2 * values)
    assert_close(ema(values, 2 * values, weight), (1 + weight) * values)


@given(VECTORS)
def test_frobenius_projection_rescales_only_outside_ball(values):
    projection = project_frobenius_ball(values[None, None], 3.0)[0, 0]
    assert_close(projection * max(3.0, values.norm().item()), 3 * values)
