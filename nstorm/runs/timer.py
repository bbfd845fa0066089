"""Measure training time without one-off compilation."""

from nstorm.runs.scheduler import WARMUP_STEPS


class TrainingTimer:
    """Sums the durations of a trial's steps in one process.

    Numba, Triton and ``torch.compile`` compile, and CUDA graphs are captured, during the first
    ``WARMUP_STEPS`` steps. Each of those counts for at most the duration of a later step, up to
    the first one after the warm-up, times the ratio of their queries if it has more queries.
    """

    def __init__(self) -> None:
        self._warmup_seconds: list[float] = []
        self._warmup_queries: list[float] = []
        self._later_seconds = 0.0

    @property
    def is_warming_up(self) -> bool:
        """Whether the next step must be passed to ``add_warmup_step``, timed on its own."""
        return len(self._warmup_seconds) <= WARMUP_STEPS

    def add_warmup_step(self, seconds: float, query_count: float) -> None:
        """Add a step that took ``seconds``, including the wait for the device."""
        query_count = max(query_count, 1)
        for index, earlier_count in enumerate(self._warmup_queries):
            limit = seconds * max(1, earlier_count / query_count)
            self._warmup_seconds[index] = min(self._warmup_seconds[index], limit)
        self._warmup_seconds.append(seconds)
        self._warmup_queries.append(query_count)

    def add_seconds(self, seconds: float) -> None:
        """Add time that was spent after the warm-up."""
        self._later_seconds += seconds

    def get_warmup_seconds(self, step_count: int) -> float:
        """Return the current estimate for the first ``step_count`` steps."""
        return sum(self._warmup_seconds[:step_count])

    @property
    def total_seconds(self) -> float:
        """The training time so far."""
        return sum(self._warmup_seconds) + self._later_seconds
