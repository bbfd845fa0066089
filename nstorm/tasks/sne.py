"""``task=sne``: stochastic neighbour embedding of images in the plane.

    Gⱼ(x) = (x, [n·exp(−‖xⱼ − xₖ‖²)·1{j ≠ k}]ₖ)        Fᵢ(u) = n Σₖ p(i|k)·(‖uᵢ − uₖ‖² + log uₙ₊ₖ)

The objective is Σₖ KL(p(·|k) ‖ q(·|k)), which is f up to a constant. Its optimum is not known.
"""

from typing import Annotated, ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.spatial.distance import cdist
from scipy.special import entr, softmax
from torch import Tensor

from nstorm.config.settings import NonNegativeInt, Positive, PositiveInt
from nstorm.data.splits import ImageData
from nstorm.errors import InputError
from nstorm.problem import Estimates, Role, Traits
from nstorm.rng import create_generator
from nstorm.storage.files import format_csv
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import SampledSum, SmallTask

_MAX_LOG_PRECISION = 20.0
_BISECTION_STEPS = 40


class SNE(SmallTask):
    """The settings of ``task=sne``.

    Attributes:
        points: n, the number of images. The affinity matrix has n² entries.
        perplexity: The effective number of neighbours of each image.
        batch_size: The number of points in ξ and in ζ, for the single-loop methods.
        floor: The lower bound on an estimated normaliser in the outer oracle.
        seed: The seed that selects the images.
    """

    points: Annotated[int, Field(ge=3, le=2000)]
    perplexity: Annotated[float, Field(gt=1)]
    batch_size: PositiveInt
    floor: Positive
    seed: NonNegativeInt

    data_kind: ClassVar[str] = "images"

    @property
    def traits(self) -> Traits:
        return Traits(stochastic_outer=True, finite_sum=True)

    def build(self, context: Context) -> Trial:
        return SNETrial(self, context)


def compute_affinities(vectors: np.ndarray, perplexity: float) -> np.ndarray:
    """Return the (n, n) matrix of p(i|k), at [i, k], for ``vectors`` of shape (n, features).

    Bisection sets each column's Gaussian precision so that the column has this ``perplexity``.
    """
    distances = cdist(vectors, vectors, "sqeuclidean")
    distances /= distances.mean() or 1
    np.fill_diagonal(distances, np.inf)
    low = np.full(len(vectors), -_MAX_LOG_PRECISION)
    high = np.full(len(vectors), _MAX_LOG_PRECISION)
    for _ in range(_BISECTION_STEPS):
        log_precision = (low + high) / 2
        p = softmax(-distances * np.exp(log_precision), axis=0)
        is_too_wide = entr(p).sum(0) > np.log(perplexity)
        low = np.where(is_too_wide, log_precision, low)
        high = np.where(is_too_wide, high, log_precision)
    return p


class SNETrial(SampledSum):
    """x holds the n first coordinates, then the n second ones. g appends the n normalisers.

    Raises:
        InputError: ``task.points`` does not fit the perplexity or the dataset.
    """

    def __init__(self, task: SNE, context: Context) -> None:
        super().__init__(task, context, task.points, task.batch_size)
        data: ImageData = context.data
        image_count = data.train.images.shape[0]
        if not task.perplexity + 1 < task.points <= image_count:
            raise InputError(
                f"task.points={task.points} must be above task.perplexity + 1 = "
                f"{task.perplexity + 1:g} and at most the dataset's {image_count} images"
            )
        self.n = task.points
        self.floor = task.floor
        rng = create_generator(task.seed, "sne")
        rows = np.sort(rng.choice(image_count, self.n, replace=False))
        self.classes = data.classes[rows].tolist()
        p = compute_affinities(data.train.images[rows].reshape(self.n, -1) / 255, task.perplexity)
        self.p = self.tensor(p)
        self.entropy = float(entr(p).sum())
        self.point_indices = torch.arange(self.n, device=self.device)
        self.off_diagonal = 1 - torch.eye(self.n, dtype=torch.float64, device=self.device)
        self.jacobian_entries = 6 * self.n**2
        # The slope of exp(−d²) is at most 1, so a normaliser's row has a norm below n + 1.
        self.jacobian_radius = (self.n + 2) ** 1.5

    def start(self) -> tuple[Tensor, None]:
        return 0.01 * self.draws.normal("start", 0, 2 * self.n), None

    def value(self, x: Tensor, j: Tensor) -> Tensor:
        kernel = self._compute_kernel(self._compute_offsets(x, j), j)
        return torch.cat([x, self.n * kernel.mean(-2)], -1)

    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        offsets = self._compute_offsets(x, j)
        weights = self._compute_kernel(offsets, j) * (-2 * self.n * q[..., None, 2 * self.n :])
        return q[..., : 2 * self.n] + self._pull_back_offsets(offsets * weights.unsqueeze(-3), j)

    def compute_jacobian(self, x: Tensor, j: Tensor) -> Tensor:
        n = self.n
        offsets = self._compute_offsets(x, j)
        slopes = offsets * (self._compute_kernel(offsets, j) * (-2 * n / j.shape[1]))[:, None]
        jacobian = x.new_zeros(len(x), 3 * n, 2 * n)
        jacobian.diagonal(dim1=1, dim2=2).fill_(1)
        normaliser_rows = jacobian[:, 2 * n :].unflatten(2, (2, n)).permute(0, 2, 3, 1)
        normaliser_rows.scatter_add_(2, j[:, None, :, None].expand_as(slopes), slopes)
        normaliser_rows.diagonal(dim1=2, dim2=3).sub_(slopes.sum(2))
        return jacobian

    def outer(self, u: Tensor, y: Tensor | None, zeta: Tensor, role: Role) -> tuple[Tensor, None]:
        p = self.n * self.p[zeta]
        offset_gradients = self._compute_offsets(u, zeta) * (2 * p).unsqueeze(-3)
        point_gradient = self._pull_back_offsets(offset_gradients, zeta)
        normalisers = u[..., 2 * self.n :].clamp(min=self.floor)
        return torch.cat([point_gradient, p.mean(-2) / normalisers], -1), None

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        values = []
        gradients = []
        for row in x:  # One run at a time, because the temporaries have n² entries.
            offsets = self._compute_offsets(row, self.point_indices)
            log_q = offsets.square().sum(0).neg_().fill_diagonal_(-torch.inf).log_softmax(0)
            offset_gradients = offsets * (2 * self.n * (self.p - log_q.exp()))
            gradients.append(self._pull_back_offsets(offset_gradients, self.point_indices))
            values.append(-(self.p * log_q.fill_diagonal_(0)).sum() - self.entropy)
        return torch.stack(values), torch.stack(gradients)

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        u = torch.stack([self.value(row, self.point_indices) for row in x])
        _, gradient = self.exact(x)
        return Estimates(x, y, u, gradient, None)

    def solution(self, x: list[float]) -> str:
        rows = zip(x[: self.n], x[self.n :], self.classes, strict=True)
        return format_csv(["x", "y", "class"], rows)

    def _compute_offsets(self, x: Tensor, j: Tensor) -> Tensor:
        """Return xⱼ − xₖ for every k, with shape (..., 2, len(j), n)."""
        points = x[..., : 2 * self.n].unflatten(-1, (2, self.n))
        return points.take_along_dim(j[..., None, :], -1)[..., None] - points[..., None, :]

    def _compute_kernel(self, offsets: Tensor, j: Tensor) -> Tensor:
        """Return exp(−‖xⱼ − xₖ‖²)·1{j ≠ k}, with shape (..., len(j), n)."""
        first_squares, second_squares = offsets.square().unbind(-3)
        return (first_squares + second_squares).neg_().exp_() * self.off_diagonal[j]

    def _pull_back_offsets(self, offset_gradients: Tensor, j: Tensor) -> Tensor:
        """Convert gradients in the offsets xⱼ − xₖ to the mean over j of the gradient in x."""
        index = j[..., None, :].expand(offset_gradients.shape[:-1])
        gradient = (-offset_gradients.sum(-2)).scatter_add_(-1, index, offset_gradients.sum(-1))
        return gradient.flatten(-2) / j.shape[-1]
