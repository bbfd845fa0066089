"""Add finished runs to outputs/reference, or remove runs from it."""

import argparse
import sys
from fnmatch import fnmatchcase
from pathlib import Path

from nstorm.errors import InputError
from nstorm.report.archive import read_archive, write_archive
from nstorm.report.loading import load_runs

DEFAULT_ARCHIVE = Path(__file__).resolve().parent.parent / "outputs" / "reference"


def add_runs(archive_directory: Path, sources: list[Path]) -> None:
    """Add the finished and diverged runs under ``sources``, replacing runs of the same name.

    Raises:
        InputError: If a source has no such run. The archive is then unchanged.
    """
    added = []
    for source in sources:
        runs, skipped = load_runs(source)
        for message in skipped:
            print(f"skipped {message}", file=sys.stderr)
        if not runs:
            raise InputError(f"there is no finished run under {source}")
        added += [run.stored for run in runs]
    existing = read_archive(archive_directory)
    write_archive(archive_directory, [*existing, *added])
    names = {run.name for run in added}
    replaced_count = len(names & {run.name for run in existing})
    print(f"{len(names) - replaced_count} runs added, {replaced_count} replaced")


def remove_runs(archive_directory: Path, pattern: str, experiment: str | None) -> None:
    """Remove the runs whose name matches ``pattern`` and, if given, that are in ``experiment``.

    Raises:
        InputError: If no run matches.
    """
    runs = read_archive(archive_directory)
    names = {
        run.name
        for run in runs
        if fnmatchcase(run.name, pattern) and (experiment is None or experiment in run.experiments)
    }
    if not names:
        raise InputError(f"no run in {archive_directory} matches {pattern!r}")
    write_archive(archive_directory, [run for run in runs if run.name not in names])
    print(*sorted(names), f"{len(names)} runs removed", sep="\n")


def main(arguments: list[str] | None = None) -> None:
    """Run the command with ``arguments``, by default those of the process."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--archive", type=Path, default=DEFAULT_ARCHIVE, help="archive to change")
    commands = parser.add_subparsers(dest="command", required=True)
    add = commands.add_parser("add", help="add the finished runs under some directories")
    add.add_argument("sources", type=Path, nargs="+", help="output or run directories")
    remove = commands.add_parser("remove", help="remove runs by name")
    remove.add_argument("pattern", help="a glob pattern for run names, such as 'cifar10-0.1_*'")
    remove.add_argument("--experiment", help="remove only runs with this experiment label")
    options = parser.parse_args(arguments)
    try:
        if options.command == "add":
            add_runs(options.archive, options.sources)
        else:
            remove_runs(options.archive, options.pattern, options.experiment)
    except (InputError, OSError) as error:
        raise SystemExit(f"error: {error}") from None


if __name__ == "__main__":
    main()
