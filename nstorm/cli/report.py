"""The ``nstorm-report`` command."""

import logging

from omegaconf import DictConfig

from nstorm.cli.common import launch, resolve_config, to_system_exit
from nstorm.config.settings import UserPath
from nstorm.errors import InputError
from nstorm.report.build import Report, build_report
from nstorm.report.options import ReportOptions
from nstorm.tracking.client import WandbSettings, open_run, resolve_mode

logger = logging.getLogger(__name__)


class Options(ReportOptions):
    """The content of ``conf/report.yaml``."""

    output_dir: UserPath
    report_dir: UserPath
    wandb: WandbSettings


def _log_to_wandb(report: Report, settings: WandbSettings) -> None:
    import wandb

    directory = report.page.parent
    tables = {
        f"tables/{table.name}": wandb.Table(*table.tabulate_records()) for table in report.tables
    }
    with open_run(settings, job_type="report", name="report", dir=directory) as run:
        run.log(tables)
        run.log(
            {
                f"figures/{figure.name}": wandb.Image(directory / f"{figure.name}.png")
                for figure in report.figures
            }
        )


def run_report(config: DictConfig) -> None:
    """Write the report, print the path of its page, and log it to W&B if that is enabled."""
    try:
        options = Options.parse(resolve_config(config))
        report = build_report(options.output_dir, options.report_dir, options)
    except (InputError, OSError) as error:
        raise to_system_exit(error) from None
    for message in report.skipped:
        logger.warning("skipped %s", message)
    print(report.page)
    if resolve_mode(options.wandb.mode) != "disabled":
        try:
            _log_to_wandb(report, options.wandb)
        except Exception as error:
            raise SystemExit(f"error: the report is written, but W&B failed: {error}") from None


def main() -> None:
    """Run the command under Hydra."""
    launch("report", run_report)
