"""Write runs.tar.xz. Run this with a checkout of release 0.1.0 first on PYTHONPATH.

The archive holds a finished and an interrupted output directory for each case.
"""

import contextlib
import tarfile
import tempfile
from pathlib import Path
from unittest import mock

AUC = "task.batch_size=16 task.positives=4 trainer.precision=fp32 trainer.evaluations=2"
CASES = {
    "pl": "task=pl method=ada_nstorm seeds=[0,1] trainer.steps=9",
    "mean_variance": "task=mean_variance method=sc_scsg method.epoch_steps=3 trainer.steps=9",
    "auc_resnet20": f"{AUC} method=ce trainer.steps=4",
    "auc_external_model": f"{AUC} model._target_=tiny_model.TinyModel trainer.steps=9",
}
INTERRUPTED_STEP = 3


def write_case(name, overrides):
    from nstorm.cli.compose import job_from
    from nstorm.runs.execute import execute

    common = ["wandb.mode=disabled", "seeds=[0]", "label=release", "trainer.threads=1"]
    common += overrides.split()
    execute(job_from(*common, f"output_dir={name}/finished"))
    job = job_from(*common, f"output_dir={name}/interrupted", "trainer.checkpoint_seconds=0")
    take_step = type(job.method).step

    def interrupt(self, problem, state, steps):
        if state.t == INTERRUPTED_STEP:
            raise KeyboardInterrupt
        return take_step(self, problem, state, steps)

    with mock.patch.object(type(job.method), "step", interrupt):  # noqa: SIM117
        with contextlib.suppress(KeyboardInterrupt):
            execute(job)


def main():
    archive_path = Path(__file__).resolve().with_name("runs.tar.xz")
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name, overrides in CASES.items():
            write_case(name, overrides)
        (largest_file,) = Path("auc_resnet20/finished").glob("*/*/checkpoint.pt")
        largest_file.unlink()
        with tarfile.open(archive_path, "w:xz") as archive:
            for name in CASES:
                archive.add(name)


if __name__ == "__main__":
    main()
