"""The ``nstorm-predict`` command."""

from pathlib import Path

from omegaconf import DictConfig

from nstorm.cli.common import launch, resolve_config, to_system_exit
from nstorm.config.settings import Device, Settings, UserPath
from nstorm.errors import InputError


class PredictOptions(Settings):
    """The keys of ``conf/predict.yaml``."""

    run: UserPath
    input: UserPath | None
    output: UserPath
    export: UserPath | None
    device: Device


def _check_output_path(key: str, path: Path, suffix: str) -> None:
    """Require ``suffix``, so that a mistyped argument cannot overwrite an image or a model."""
    if path.is_dir() or path.suffix.lower() != suffix:
        raise InputError(f"{key} must name a {suffix} file, not {path}")


def run(config: DictConfig) -> None:
    """Score or export as ``config`` specifies, and print the paths written. Exits on an error."""
    from nstorm.runs.predict import Predictor

    try:
        options = PredictOptions.parse(resolve_config(config))
        if not (options.input or options.export):
            raise InputError("give input=DIRECTORY_OR_FILE to score, export=FILE.pt2, or both")
        _check_output_path("output", options.output, ".csv")
        if options.export:
            _check_output_path("export", options.export, ".pt2")
        predictor = Predictor(options.run, options.device)
        if options.input:
            predictor.write_scores(options.input, options.output)
            print(options.output)
        if options.export:
            predictor.export(options.export)
            print(options.export)
    except (InputError, OSError) as error:
        raise to_system_exit(error) from None


def main() -> None:
    """The entry point of ``nstorm-predict``."""
    launch("predict", run)
