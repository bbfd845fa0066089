"""Run directories with chosen results, written without training."""

import json
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import yaml
from support import ROOT

from nstorm.report.groups import pool_runs
from nstorm.report.loading import load_runs
from nstorm.report.options import ReportOptions

_RUN_NUMBERS = count()
_DEFAULT_CONFIG = yaml.safe_load((ROOT / "conf" / "report.yaml").read_text())
STEPS = np.array([0, 1, 10, 100, 1000])


def create_options(table=None, **values):
    defaults = {key: _DEFAULT_CONFIG[key] for key in ReportOptions.model_fields}
    return ReportOptions.parse(defaults | values | {"table": defaults["table"] | (table or {})})


def load_groups(**names):
    return pool_runs(load_runs(Path("outputs"))[0], names)


def _write_run(method, seed, label, curves, settings, overrides, **fields):
    directory = Path("outputs", f"run{next(_RUN_NUMBERS)}")
    directory.mkdir(parents=True)
    settings |= {key.replace("_", ".", 1): value for key, value in overrides.items()}
    result = {
        "format_version": 1,
        "method": method,
        "seed": seed,
        "steps": 1000,
        "queries": 3000,
        "train_seconds": 1.0,
        "code": "0123456789",
        "versions": {},
        "settings": settings | {"method.name": method},
    }
    (directory / "result.json").write_text(json.dumps(result | fields))
    pd.DataFrame({"step": STEPS} | curves).to_csv(directory / "metrics.csv", index=False)
    if label:
        (directory / f"experiment.{label}").touch()
    return directory


def write_auc_run(
    method,
    seed=0,
    *,
    val=0.5,
    test=0.5,
    label="table1",
    status="finished",
    data="cifar10-0.1",
    **overrides,
):
    """Write a 100-epoch run. An override such as method_m=5 sets the setting method.m."""
    dataset, imratio = data.split("-")[:2]
    settings = {
        "dataset.name": dataset,
        "dataset.imratio": float(imratio),
        "dataset.checksum": f"checksum-of-{dataset}",
        "model.name": "resnet20",
        "trainer.epochs": 100.0,
        "trainer.evaluations": 100,
    }
    curves = dict.fromkeys(("epoch", "passes", "seconds"), STEPS / 10)
    directory = _write_run(
        *(method, seed, label, curves | {"test_auc": np.linspace(0.4, test, 5)}),
        *(settings, overrides),
        status=status,
        task="auc",
        dataset=dataset,
        data_label=data,
        headline="test_auc",
        passes=2000,
        batch_size=128,
        metrics={"val_auc": val, "test_auc": test, "best_test_auc": test + 0.01},
    )
    resamples = pd.DataFrame({"test_auc": test + np.linspace(-0.02, 0.02, 41)})
    resamples.to_csv(directory / "bootstrap.csv", index=False)
    return directory


def write_gap_run(
    method, seed=0, *, gaps=(1, 1, 0.5, 0.1, 0.01), label=None, columns=None, **overrides
):
    """Write a run of the task pl with the given gap at each of STEPS."""
    curves = {"samples": 2 * STEPS, "queries": 3 * STEPS, "gap": gaps} | (columns or {})
    return _write_run(
        *(method, seed, label, curves, {"trainer.steps": 1000}, overrides),
        status="finished",
        task="pl",
        dataset="none",
        data_label="none",
        headline="gap",
        metrics={"gap": gaps[-1]},
    )


def get_column(table, title):
    return [row[table.header.index(title)].text for row in table.rows]
