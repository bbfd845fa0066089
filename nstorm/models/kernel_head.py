"""A head that is a Gaussian kernel expansion, and the loading of weights that contain one."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


class KernelHead(nn.Linear):
    """Maps (N, features) to (N, 1) logits: Σⱼ wⱼ·exp(−‖z − landmarkⱼ‖² / 2) + b.

    z is the input times ``scale``, after subtracting ``mean``.

    Args:
        landmark_count: The number of terms.
        feature_count: The length of an input.
    """

    mean: Tensor
    scale: Tensor
    landmarks: Tensor

    def __init__(self, landmark_count: int, feature_count: int) -> None:
        super().__init__(landmark_count, 1)
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(feature_count))
        self.register_buffer("landmarks", torch.zeros(landmark_count, feature_count))

    def standardise(self, features: Tensor) -> Tensor:
        """Return z for (N, features) ``features``."""
        return (features.float() - self.mean) * self.scale

    def compute_kernel(self, features: Tensor) -> Tensor:
        """Return the (N, landmarks) kernel values of (N, features) ``features``."""
        z = self.standardise(features)
        squared_norms = z.square().sum(1, keepdim=True) + self.landmarks.norm(dim=1).square()
        return (z @ self.landmarks.T - squared_norms / 2).exp()

    def forward(self, features: Tensor) -> Tensor:
        # The terms of the sum cancel, so bfloat16 would leave mostly rounding error.
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(self.compute_kernel(features))


def load_weights(module: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Load a state dict, after giving ``module`` the ``KernelHead`` that it has weights for.

    Raises:
        RuntimeError: If the weights do not fit.
    """
    expected_keys = module.state_dict().keys()
    for key, value in weights.items():
        if key.endswith(".landmarks") and key not in expected_keys:
            module.set_submodule(key.removesuffix(".landmarks"), KernelHead(*value.shape))
    module.load_state_dict(weights)
