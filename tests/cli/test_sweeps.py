"""Sweeps: errors, summaries, launchers, and processes that are killed."""

import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest
from support import (
    TINY_AUC,
    build_command_line,
    make_job,
    raise_after_step,
    read_metrics_without_seconds,
    read_results,
    run_command,
    run_main,
)

from nstorm.cli import train
from nstorm.runs.loop import TrainingLoop
from nstorm.runs.stacking import split_stack

TOY = "task=toy trainer.steps=20"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("method.gama=1", "method.gama"),
        ("-m method.gama=1,2", "method.gama"),
        ("dataset.imratio=2", "dataset.imratio=2"),
        ("dataset=npz dataset.path=né(1).npz", "né(1).npz"),
        ("output_dir=null", "output_dir must be set"),
        ("-m method.m=range(0)", "has no values"),
        ("-m method.gamma=interval(0,1)", "needs hydra.sweeper.trials"),
        ("-m hydra.sweeper.trials=2", "needs a setting to search"),
        ("-m hydra.sweeper.trials=0", "hydra.sweeper.trials=0"),
        ("-m hydra.sweeper.trials=2 method.gama=interval(0,1)", "method.gama"),
        ("-m hydra.sweeper.trials=2 method=choice(ce,nstorm)", "config group"),
        ("-m hydra.sweeper.trials=2 method.gamma=tag(log,interval(0,1))", "interval(0,1)"),
        ("-m method=ada_nstorm,nstorm method.tau=0.1,0.9", "method=nstorm ignores method.tau"),
        ("-m method.upper_bound=1,2 method.generator=adam,amsgrad", "is not adabound"),
        ("-m task=sne hydra.sweeper.trials=2 method.lam=interval(0,1)", "has no dual"),
        ("-m task=sne method=csvrg method.eta=1 method.scale=1,2", "method.eta replaces it"),
        ("-m output_dir=/dev/null/outputs", "output_dir must be a writable directory"),
    ],
)
def test_invalid_arguments_give_message_before_any_work(arguments, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_main(arguments)
    output = f"{capsys.readouterr().err}{exit_info.value.code}"
    assert message in output
    assert "Traceback" not in output
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    "arguments",
    [
        "method.generator=null,adam method.tau=0.5,0.9",
        "method.generator=choice(adam,adabound) method.upper_bound=interval(1,9) "
        "hydra.sweeper.trials=4",
    ],
)
def test_setting_that_some_jobs_use_can_be_swept(arguments):
    run_main(f"-m {TOY} seeds=0 method=nstorm {arguments}")
    assert len(read_results()) == 4


def test_failed_job_does_not_stop_other_jobs(capsys):
    with pytest.raises(SystemExit, match=r"(?s)1 failure.*method=csvrg.*finite sum"):
        run_main(f"-m {TOY} method=nstorm,csvrg,scgda")
    assert capsys.readouterr().out.count("±") == 2
    assert len(read_results()) == 6
    run_main(f"-m {TOY} method=nstorm,pdsca action=status")
    assert "3 done, 0 running, 0 failed, 3 missing; about" in capsys.readouterr().out
    assert not list(Path("outputs/.launcher").iterdir())


@pytest.mark.parametrize(
    ("arguments", "metric", "select"),
    [
        (f"{TOY} method.gamma=0.0001,0.03,0.003 hydra.sweeper.split_seeds=true", "gap", min),
        (f"{TINY_AUC} trainer.steps=3 seeds=0 method=ce task.inner_lr=1e-5,0.1", "val_auc", max),
    ],
)
def test_summary_is_sorted_by_objective(arguments, metric, select, capsys):
    run_main(f"-m {arguments}")
    output = capsys.readouterr().out
    rows = re.findall(rf"^(\S+): {metric} ([\d.e-]+)", output, re.MULTILINE)
    values = [float(value) for _, value in rows]
    assert len(set(values)) == arguments.count(",") + 1
    assert values == sorted(values, reverse=select is max)
    assert re.search(rf"^Best {metric} on .*: {rows[0][0]}$", output, re.MULTILINE)


def test_job_returns_objective_to_other_sweepers(monkeypatch):
    values = []
    train_job = train.train
    monkeypatch.setattr(train, "train", lambda config: values.append(train_job(config)))
    run_main(f"-m {TOY} hydra/sweeper=basic seeds=[0,1]")
    assert values == [pytest.approx(sum(run["metrics"]["gap"] for run in read_results()) / 2)]


def test_editing_yaml_during_sweep_changes_no_job(monkeypatch):
    path = Path("my_conf/method/mine.yaml")
    path.parent.mkdir(parents=True)
    path.write_text("defaults: [nstorm, _self_]\nname: mine\ngamma: 0.0123")
    run_loop = TrainingLoop.run
    monkeypatch.setattr(TrainingLoop, "run", lambda loop: path.write_text("[") and run_loop(loop))
    run_main(f"-m --config-dir my_conf {TOY} seeds=0 method=mine task.sigma=0,1")
    assert [result["settings"]["method.gamma"] for result in read_results()] == [0.0123] * 2


def test_stacked_jobs_equal_separate_jobs(monkeypatch):
    trial_sizes = []
    run_loop = TrainingLoop.run

    def record_size(loop):
        trial_sizes.append(len(loop._writers))
        return run_loop(loop)

    monkeypatch.setattr(TrainingLoop, "run", record_size)
    sweep = "-m task=pl trainer.steps=20 seeds=[0,1] method=nstorm,scgda method.gamma=0.01,0.02"
    run_main(f"{sweep} hydra.sweeper.split_seeds=true output_dir=expected")
    assert trial_sizes == [1] * 8
    with raise_after_step(5, KeyboardInterrupt()), pytest.raises(SystemExit):
        run_main(f"{sweep} trainer.checkpoint_seconds=0")
    run_main(sweep)
    assert trial_sizes[8:] == [4] * 3
    assert read_metrics_without_seconds("outputs") == read_metrics_without_seconds("expected")
    with pytest.raises(SystemExit, match=r"1 failure.*\n  method.gamma=-1"):
        run_main(f"-m {TOY} seeds=0 method.gamma=-1,0.01,0.010,0.02 output_dir=invalid")
    assert len(read_results("invalid")) == 2


def test_large_problems_are_not_stacked():
    jobs = [make_job(f"task=sne seeds=[0,1,2,3] method.gamma={gamma}") for gamma in (0.1, 0.2)]
    data = jobs[0].dataset.load(jobs[0].options.data_dir)
    assert [len(stack) for stack in split_stack(jobs, data)] == [1, 1]


def test_search_improves_on_first_batch_and_resumes(capsys):
    search = (
        f"-m {TOY} seeds=0 method=nstorm hydra.sweeper.trials_per_batch=4 "
        "method.gamma=tag(log,interval(1e-5,0.1)) method.m=int(interval(10,99)) "
        "method.schedule=choice(constant,cosine)"
    )
    run_main(f"{search} hydra.sweeper.trials=4")
    first_gap = min(result["metrics"]["gap"] for result in read_results())
    capsys.readouterr()
    run_main(f"{search} hydra.sweeper.trials=20")
    output = capsys.readouterr().out
    assert output.count("already done") == 4
    assert len(read_results()) == 20
    best_gap = min(result["metrics"]["gap"] for result in read_results())
    assert best_gap < first_gap
    (best_overrides,) = re.findall(r"^Best gap on toy: (.*)", output, re.MULTILINE)
    run_main(f"{TOY} seeds=0 method=nstorm {best_overrides}")
    assert f"gap {best_gap:.3g} over 1 seed(s), 1 already done" in capsys.readouterr().out


def test_sweep_names_best_job_for_each_optimum(capsys):
    run_main(
        "-m task=mean_variance trainer.steps=5 seeds=0 method=scgd task.risk=1,2 "
        "task.batch_size=1,2"
    )
    best_lines = re.findall(r"^Best gap.*", capsys.readouterr().out, re.MULTILINE)
    assert [re.findall(r"task.risk=(\d)", line) for line in best_lines] == [["1"], ["2"]]


def test_search_runs_once_for_each_listed_value():
    run_main(f"-m {TOY} seeds=0 method=scgda,nstorm hydra.sweeper.trials=2 method.m=range(5,999)")
    assert [result["method"] for result in read_results()] == ["nstorm"] * 2 + ["scgda"] * 2


def test_search_without_objective_stops_after_first_batch():
    with pytest.raises(SystemExit, match=r"(?s)finite sum.*none of its first 8 trials"):
        run_main(f"-m {TOY} method=csvrg hydra.sweeper.trials=99 method.scale=interval(0.1,1)")


def test_killed_and_overlapping_sweeps_give_same_results():
    sweep = "-m task=pl method=nstorm,scgda task.sigma=0.1,0.2 trainer.steps=300"
    run_main(f"{sweep} output_dir=expected")
    expected = read_metrics_without_seconds("expected")
    assert len(expected) == 12

    generator = random.Random(0)
    command = build_command_line(
        "train", sweep, "wandb.mode=disabled trainer.checkpoint_seconds=0.02"
    )

    def wait_for_checkpoint(process):
        start_time = time.time()
        while process.poll() is None and not any(
            path.stat().st_mtime > start_time for path in Path("outputs").glob("*/*/checkpoint.pt")
        ):
            time.sleep(0.01)

    for _ in range(2):
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            wait_for_checkpoint(process)
            time.sleep(generator.uniform(0, 0.05))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    with subprocess.Popen(command) as process:
        wait_for_checkpoint(process)
        run_main(sweep)
    assert process.returncode == 0
    assert read_metrics_without_seconds("outputs") == expected
    assert not list(Path("outputs").glob("[!.]*/*/*.partial"))


SIGNALLING_METHODS = """
import os, signal
from pathlib import Path
from nstorm.methods import SingleLoop

class Killed(SingleLoop):
    def step(self, problem, state, steps):
        if state.t == 10 and self.m == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().step(problem, state, steps)

class Preempted(SingleLoop):
    def step(self, problem, state, steps):
        if state.t == 10 and not Path("preempted").exists():
            Path("preempted").touch()
            os.kill(os.getpid(), signal.SIGUSR2)
        return super().step(problem, state, steps)
"""


@pytest.fixture
def environment():
    """Return environment variables with which ``SIGNALLING_METHODS`` can be imported."""
    Path("signalling.py").write_text(SIGNALLING_METHODS)
    paths = [str(Path.cwd()), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}


def test_killed_joblib_worker_loses_only_its_job(environment):
    run_main(f"-m {TOY} method.m=1,3,4 output_dir=expected")
    process = run_command(
        "train",
        f"-m {TOY} method._target_=signalling.Killed method.m=1,2,3,4 wandb.mode=disabled",
        "hydra/launcher=joblib hydra.launcher.n_jobs=2",
        succeeds=False,
        env=environment,
    )
    assert re.search(r"1 failure.*\n  method.m=2: .*was killed", process.stderr)
    assert "Traceback" not in process.stderr
    assert process.stdout.count("±") == 3
    assert read_metrics_without_seconds("outputs") == read_metrics_without_seconds("expected")


def test_preempted_forced_job_resumes_when_requeued(environment):
    run_command(
        "train",
        f"-m {TOY} method._target_=signalling.Preempted seeds=[0] force=true wandb.mode=disabled",
        "hydra/launcher=submitit_local hydra.sweeper.split_seeds=true trainer.checkpoint_seconds=0",
        env=environment,
    )
    (log_path,) = Path("outputs").glob("toy/*/train.log")
    assert re.search(r"from step 10 of 20\n.* finished", log_path.read_text())
    assert not Path("outputs/.replaced").exists()
