"""``task=portfolio``: the long-only portfolio with the best mean-deviation risk.

The days are split into K periods, and g(x) holds each one's mean of ⟨r, x⟩ and of ⟨r, x⟩²::

    ρₖ = −uₖ₁ + risk·√(uₖ₂ − uₖ₁²)        f = Σ yₖρₖ − μ‖y − 1/K‖², with y on the simplex

K = 1 is the paper's problem and has no dual.
"""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from nstorm.config.settings import NonNegative, Positive, PositiveInt
from nstorm.constraints import Simplex
from nstorm.data.returns.datasets import Returns
from nstorm.errors import InputError
from nstorm.problem import Estimates, FiniteSum, Role, Traits
from nstorm.storage.files import format_csv
from nstorm.tasks import reference
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import CertifiedTrial, SmallTask, dot, multiply_rows


class Portfolio(SmallTask):
    """The settings of the portfolio task.

    Attributes:
        periods: K, the number of consecutive periods of equal length.
        risk: The weight of the standard deviation in ρₖ.
        mu: μ, the weight of the penalty on y.
        batch_size: The days sampled from each period in a step.
        variance_floor: The lower bound on the oracle's variance estimate, relative to the assets'
            typical variance.
    """

    periods: PositiveInt
    risk: NonNegative
    mu: Positive
    batch_size: PositiveInt
    variance_floor: Positive

    data_kind: ClassVar[str] = "returns"

    @property
    def traits(self) -> Traits:
        return Traits(dual=self.periods > 1, finite_sum=True)

    def build(self, context: Context) -> Trial:
        return PortfolioTrial(self, context)


class PortfolioTrial(CertifiedTrial, FiniteSum):
    """The portfolio problem on ``context.data``, with x of shape (runs, assets).

    The oracles divide the returns by their mean standard deviation, so that one set of step sizes
    suits daily and monthly data. The exact metrics are in percent.

    Raises:
        InputError: A period has fewer than two rows, or K > 1 and the units are ambiguous.
    """

    x_set = y_set = Simplex()

    def __init__(self, task: Portfolio, context: Context) -> None:
        super().__init__(task, context)
        data: Returns = context.data
        self.task = task
        self.assets = data.assets
        day_count = len(data.percent)
        if day_count < 2 * task.periods:
            raise InputError(
                f"task.periods={task.periods} needs two rows each; there are {day_count}"
            )
        if task.periods > 1:  # ρ is homogeneous in the returns, but the penalty on y is not
            data.require_certain_units(f"task.periods={task.periods}")
        self.scale = float(data.percent.std(0).mean()) or 1.0
        self.returns = self.tensor(data.percent / self.scale)
        periods = self.returns.tensor_split(task.periods)
        self.lengths = np.array([len(period) for period in periods])
        self.means = torch.stack([period.mean(0) for period in periods])
        # ‖root·x‖ is a period's deviation, at a cost that does not grow with its days.
        self.roots = [
            torch.linalg.qr((period - mean) / len(period) ** 0.5, mode="r").R
            for period, mean in zip(periods, self.means, strict=True)
        ]
        self.inner_terms = day_count
        self.inner_samples = task.periods * task.batch_size
        self.jacobian_entries = 2 * task.periods * len(self.assets)
        # On the simplex, Cauchy–Schwarz bounds ‖E[r⟨r, x⟩]‖² by Σ E[rᵢ²] · max E[rᵢ²].
        squares = torch.stack([period.square().mean(0) for period in periods])
        bound = self.means.square().sum() + 4 * dot(squares.sum(1), squares.amax(1))
        self.jacobian_radius = 10 * bound.sqrt().item() or None

    def start(self) -> tuple[Tensor, Tensor | None]:
        x = self.repeated(np.full(len(self.assets), 1 / len(self.assets)))
        return x, self.compute_best_dual(x) if self.traits.dual else None

    def draw_inner(self, t: int, decay: float) -> Tensor:
        """Sample ``batch_size`` days from each period; the shape is (runs, K, batch, assets)."""
        return self.returns[self.draws.stratified("days", t, self.lengths, self.task.batch_size)]

    def inner(self, x: Tensor, xi: Tensor, role: Role) -> tuple[Tensor, Tensor]:
        gain = (xi * x[:, None, None]).sum(-1, keepdim=True)
        samples = torch.cat([gain, gain * gain], 1), torch.cat([xi, xi * (gain + gain)], 1)
        g, jacobian = (part.mean(2) if xi.shape[2] > 1 else part[:, :, 0] for part in samples)
        return g[..., 0], jacobian

    def outer(
        self, u: Tensor, y: Tensor | None, zeta: object, role: Role
    ) -> tuple[Tensor, Tensor | None]:
        mean, square = u.chunk(2, -1)
        deviation = (square - mean * mean).clamp_(min=self.task.variance_floor).sqrt_()
        slope = deviation.reciprocal().mul_(self.task.risk)
        if y is None:
            return torch.cat([(mean * slope).neg_().sub_(1), slope.mul_(0.5)], -1), None
        q = torch.cat([(mean * slope).neg_().sub_(1).mul_(y), slope.mul_(0.5).mul_(y)], -1)
        penalty_gradient = (y - 1 / self.task.periods) * (2 * self.task.mu / self.scale)
        return q, deviation * self.task.risk - mean - penalty_gradient

    def value(self, x: Tensor, j: Tensor) -> Tensor:
        gain = dot(self.returns[j], x[..., None, :])
        return torch.stack([gain, gain * gain], -2).mean(-1)

    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        days = self.returns[j]
        weight = q[..., :1] + 2 * q[..., 1:] * dot(days, x[..., None, :])
        return (days * weight[..., None]).mean(-2)

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        risks, gradients = self._compute_risks(x)
        y = self._compute_worst_weights(risks)
        excess = y - 1 / self.task.periods
        value = dot(y, risks) - self.task.mu * dot(excess, excess)
        return value, (gradients * y[..., None]).sum(1)

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        means = dot(self.means, x[:, None])
        variances = torch.stack([multiply_rows(root, x).square().sum(-1) for root in self.roots], 1)
        u = torch.cat([means, variances + means * means], -1)
        risks, gradients = self._compute_risks(x)
        if y is None:
            return Estimates(x, y, u, v=gradients[:, 0] / self.scale, w=None)
        w = (risks - 2 * self.task.mu * (y - 1 / self.task.periods)) / self.scale
        return Estimates(x, y, u, v=(gradients * y[..., None]).sum(1) / self.scale, w=w)

    def compute_best_dual(self, x: Tensor) -> Tensor:
        return self._compute_worst_weights(self._compute_risks(x)[0])

    def _compute_risks(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return ρ in percent, shape (runs, K), and its gradients, shape (runs, K, assets)."""
        risks = []
        gradients = []
        for mean, root in zip(self.means, self.roots, strict=True):
            residual = multiply_rows(root, x)
            deviation = dot(residual, residual).sqrt()
            risks.append(self.task.risk * deviation - dot(mean, x))
            direction = multiply_rows(root.T, residual) / deviation[:, None].clamp(min=1e-150)
            gradients.append(self.task.risk * direction - mean)
        return self.scale * torch.stack(risks, 1), self.scale * torch.stack(gradients, 1)

    def _compute_worst_weights(self, risks: Tensor) -> Tensor:
        return self.y_set.project(1 / self.task.periods + risks / (2 * self.task.mu))

    def search(self, function: reference.SmoothFunction) -> reference.Optimum:
        scale = self.scale * max(1, self.task.risk)
        if optimum := reference.minimize_on_simplex(function, len(self.assets), scale):
            return optimum
        means = self.scale * self.means.cpu().numpy()
        roots = [self.scale * self.task.risk * root.cpu().numpy() for root in self.roots]
        return reference.minimize_mean_deviation(function, means, roots, self.task.mu, scale)

    def solution(self, x: list[float]) -> str:
        rows = zip(self.assets, x, self.reference.x.tolist(), strict=True)
        return format_csv(["asset", "weight", "optimal_weight"], rows)
