"""Step a job or trial that already exists, since composing costs more than a few small steps."""

import torch


def advance_trial(trial, method, step_count):
    """Return the state after ``step_count`` steps of ``method`` from the start of ``trial``."""
    state = method.start(trial)
    for _ in range(step_count):
        state = method.step(trial, state, step_count)
        trial.observe(state)
    return state


def advance_job(job, step_count, seeds=None, method=None):
    """Return a new trial on the CPU and its state after ``step_count`` steps.

    ``seeds``, which may repeat, and ``method`` replace those of ``job``.
    """
    data = job.dataset.load(job.options.data_dir)
    trial = job.build_trial(seeds or job.options.seeds, data, torch.device("cpu"))
    return trial, advance_trial(trial, method or job.method, step_count)
