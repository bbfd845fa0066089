"""The same as ``nstorm-report``."""

from nstorm.cli.report import main

if __name__ == "__main__":
    main()
