"""``task=mean_variance``: the unconstrained mean-variance portfolio, with optimum Σ⁻¹r̄ / (2·risk).

Gⱼ(x) = (x, ⟨rⱼ, x⟩)        Fᵢ(u) = −⟨rᵢ, uₓ⟩ + risk·(⟨rᵢ, uₓ⟩ − u_last)²
"""

from typing import Any, ClassVar

import torch
from torch import Tensor

from nstorm.config.settings import Positive, PositiveInt
from nstorm.data.returns.datasets import Returns
from nstorm.errors import InputError
from nstorm.problem import Estimates, Role, State, Traits
from nstorm.storage.files import format_csv
from nstorm.tasks.base import Context, Trial
from nstorm.tasks.exact import SampledSum, SmallTask, dot, multiply_rows

_MIN_EIGENVALUE_RATIO = 1e-12


class MeanVariance(SmallTask):
    """The settings of ``task=mean_variance``.

    Attributes:
        risk: The weight of the variance.
        batch_size: The number of days in ξ and in ζ, for the single-loop methods.
    """

    risk: Positive
    batch_size: PositiveInt

    data_kind: ClassVar[str] = "returns"

    @property
    def traits(self) -> Traits:
        return Traits(stochastic_outer=True, finite_sum=True)

    def build(self, context: Context) -> Trial:
        return MeanVarianceTrial(self, context)


class MeanVarianceTrial(SampledSum):
    """The oracles divide F by ``scale`` = risk·trace(Σ), so step sizes transfer between tables.

    Raises:
        InputError: The units of the returns are ambiguous, or their covariance is singular.
    """

    def __init__(self, task: MeanVariance, context: Context) -> None:
        data: Returns = context.data
        data.require_certain_units("task=mean_variance")
        super().__init__(task, context, len(data.percent), task.batch_size)
        self.risk = task.risk
        self.assets = data.assets
        self.returns = self.tensor(data.percent)
        asset_count = len(self.assets)
        self.mean = self.returns.mean(0)
        self.covariance = self.returns.T.cov(correction=0).reshape(asset_count, asset_count)
        eigenvalues = torch.linalg.eigvalsh(self.covariance)
        if eigenvalues[0] <= _MIN_EIGENVALUE_RATIO * eigenvalues[-1]:
            raise InputError(
                "task=mean_variance has no single optimum, because a combination of the assets has "
                "no variance: remove constant or duplicate columns, or give more rows than assets"
            )
        self.optimal_x = torch.linalg.solve(self.covariance, self.mean) / (2 * task.risk)
        self.scale = task.risk * eigenvalues.sum().item()
        self.jacobian_entries = (asset_count + 1) * asset_count
        self.jacobian_radius = 2 * (asset_count + self.returns.square().mean(0).sum().item()) ** 0.5

    @property
    def optimum(self) -> float:
        return -dot(self.mean, self.optimal_x).item() / 2

    def start(self) -> tuple[Tensor, None]:
        return self.repeated(torch.zeros_like(self.mean)), None

    def value(self, x: Tensor, j: Tensor) -> Tensor:
        return _append_return(x, self.returns[j].mean(-2))

    def compute_jacobian(self, x: Tensor, j: Tensor) -> Tensor:
        identity = torch.diag_embed(torch.ones_like(x))
        return torch.cat([identity, self.returns[j].mean(1, keepdim=True)], 1)

    def pullback(self, x: Tensor, j: Tensor, q: Tensor) -> Tensor:
        return q[..., :-1] + q[..., -1:] * self.returns[j].mean(-2)

    def outer(self, u: Tensor, y: Tensor | None, zeta: Tensor, role: Role) -> tuple[Tensor, None]:
        returns = self.returns[zeta]
        slope = 2 * self.risk * (dot(returns, u[..., None, :-1]) - u[..., -1:])[..., None]
        return torch.cat([(slope - 1) * returns, -slope], -1).mean(-2) / self.scale, None

    def exact(self, x: Tensor) -> tuple[Tensor, Tensor]:
        half_risk_gradient = self.risk * multiply_rows(self.covariance, x)
        return dot(half_risk_gradient - self.mean, x), 2 * half_risk_gradient - self.mean

    def compute_exact_estimates(self, x: Tensor, y: Tensor | None) -> Estimates:
        _, gradient = self.exact(x)
        return Estimates(x, y, u=_append_return(x, self.mean), v=gradient / self.scale, w=None)

    def measure(self, state: State) -> dict[str, Tensor]:
        """Compute the gap as a quadratic form, which avoids the cancellation in Φ(x) − Φ(x*)."""
        error = state.x - self.optimal_x
        gap = self.risk * dot(error, multiply_rows(self.covariance, error))
        return super().measure(state) | {"gap": gap}

    def facts(self) -> dict[str, Any]:
        _, gradient = self.exact(self.optimal_x[None])
        return super().facts() | {"certificate": gradient.norm().item()}

    def solution(self, x: list[float]) -> str:
        rows = zip(self.assets, x, self.optimal_x.tolist(), strict=True)
        return format_csv(["asset", "weight", "optimal_weight"], rows)


def _append_return(x: Tensor, mean_returns: Tensor) -> Tensor:
    """Return (x, ⟨r, x⟩) for r = ``mean_returns``."""
    return torch.cat([x, dot(mean_returns, x)[..., None]], -1)
