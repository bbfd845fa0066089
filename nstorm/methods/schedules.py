"""Step-size schedules: each maps the completed fraction of a run, in [0, 1), to a factor."""

import math
from collections.abc import Callable
from typing import Literal

Schedule = Literal["constant", "step", "cosine", "linear"]

SCHEDULES: dict[Schedule, Callable[[float], float]] = {
    "constant": lambda progress: 1.0,
    "step": lambda progress: 0.1 ** ((progress >= 0.5) + (progress >= 0.75)),
    "cosine": lambda progress: (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
}
