"""Identify the command that a job is part of, across workers and requeues."""

import os
import uuid
from dataclasses import dataclass, field


def create_command_id() -> str:
    """Return a unique ID, prefixed with the SLURM job that the command runs in, if any."""
    return f"{os.environ.get('SLURM_JOB_ID', '')}:{uuid.uuid4().hex}"


@dataclass(frozen=True)
class JobOrigin:
    """Where a job comes from.

    Attributes:
        command_id: Shared by all jobs of a sweep, also after a launcher has resubmitted them.
        name: The overrides that distinguish the job within its sweep, if any.
    """

    command_id: str = field(default_factory=create_command_id)
    name: str = ""

    def is_same_command(self, command_id: str) -> bool:
        """Return whether ``command_id`` is this command's, or was before SLURM requeued it."""
        is_requeued = os.environ.get("SLURM_RESTART_COUNT", "0") != "0"
        slurm_prefix = f"{os.environ.get('SLURM_JOB_ID')}:"
        return command_id == self.command_id or (
            is_requeued and command_id.startswith(slurm_prefix)
        )
