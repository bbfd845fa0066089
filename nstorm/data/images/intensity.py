"""Reduce images with over 8 bits a channel to uint8, with one scale for a whole dataset.

A file's type does not give its range: a 16-bit file may hold 10-bit values, and a float file any
values. Scaling each image separately would erase differences in brightness between images.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nstorm.errors import InputError

_PROFILE_QUANTILES = np.linspace(0, 1, 9)
_KNOT_QUANTILES = np.linspace(0, 1, 17)


class IntensityScale(NamedTuple):
    """The increasing, piecewise-linear map from pixel ``values`` to grey ``levels`` in [0, 255]."""

    values: tuple[float, ...]
    levels: tuple[float, ...]


class IntensityProfile(NamedTuple):
    """The distribution of one image's pixel values.

    Attributes:
        nominal_max: The value of white in the image's type: 1 for floats, 65535 for integers.
        is_finite: Whether the image is free of NaN and infinity.
        quantiles: Evenly spaced quantiles of the finite values, from minimum to maximum.
    """

    nominal_max: int
    is_finite: bool
    quantiles: Sequence[float]


def compute_profile(values: np.ndarray) -> IntensityProfile:
    """Summarise integer or float pixel ``values`` of any shape.

    Raises:
        InputError: If no value is finite.
    """
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        raise InputError("every pixel is NaN or infinite")
    quantiles = np.quantile(finite_values, _PROFILE_QUANTILES, method="nearest").tolist()
    return IntensityProfile(_get_nominal_max(values), finite_values.size == values.size, quantiles)


def fit_intensity_scale(profiles: Sequence[IntensityProfile]) -> IntensityScale | None:
    """Return the simplest scale that resolves the values in ``profiles``.

    In order of preference, that is None (each type's nominal range), the linear map from the
    minimum to the maximum, and the mean of that map and a histogram equalisation. The last keeps
    hot pixels or padding from taking most of the grey levels.

    Raises:
        InputError: If the nominal ranges do not suit, and normalised float images are mixed with
            integer ones.
    """
    if not profiles:
        return None
    knots = _compute_knots([profile.quantiles for profile in profiles])
    nominal_knots = _compute_knots(
        [np.divide(profile.quantiles, profile.nominal_max) for profile in profiles]
    )
    is_finite = all(profile.is_finite for profile in profiles)
    is_nominal = is_finite and nominal_knots[0] >= 0 and nominal_knots[-1] <= 1
    is_constant = knots[0] == knots[-1]
    if is_nominal and (is_constant or _has_enough_resolution(nominal_knots)):
        return None
    float_maxima = [profile.quantiles[-1] for profile in profiles if profile.nominal_max == 1]
    if 0 < len(float_maxima) < len(profiles) and max(float_maxima) <= 1:
        raise InputError(
            "the dataset mixes float images with values up to 1 and integer images with values up "
            f"to {knots[-1]:g}, which have no common scale; convert them to one type"
        )
    fractions = (knots - knots[0]) / (np.ptp(knots) or 1)
    if is_constant or _has_enough_resolution(fractions):
        return IntensityScale((float(knots[0]), float(knots[-1])), (0.0, 255.0))
    levels = 255 * (fractions + _KNOT_QUANTILES) / 2
    return IntensityScale(tuple(knots.tolist()), tuple(levels.tolist()))


def convert_to_uint8(values: np.ndarray, scale: IntensityScale | None) -> np.ndarray:
    """Apply ``scale`` to ``values``. Values outside it are clipped, and NaN becomes black.

    Raises:
        InputError: If ``scale`` is None and a value is outside the type's nominal range.
    """
    if scale is not None:
        levels = np.nan_to_num(np.interp(values, scale.values, scale.levels), copy=False)
        return levels.round().astype(np.uint8)
    nominal_max = _get_nominal_max(values)
    if not 0 <= values.min() <= values.max() <= nominal_max:
        raise InputError(f"pixel values are outside the range 0 to {nominal_max}")
    return (values * (255 / nominal_max)).round().astype(np.uint8)


def _get_nominal_max(values: np.ndarray) -> int:
    return 1 if values.dtype.kind == "f" else 65535


def _compute_knots(quantiles: Sequence[Sequence[float] | np.ndarray]) -> np.ndarray:
    """Return quantiles of the distinct values, so that a constant background counts once."""
    return np.quantile(np.unique(np.array(quantiles)), _KNOT_QUANTILES)


def _has_enough_resolution(fractions: np.ndarray) -> bool:
    """Return whether most intervals between knots get a third of an equal share of [0, 1]."""
    widths = np.diff(fractions)
    return bool(np.quantile(widths, 0.25) >= 1 / (3 * len(widths)))
