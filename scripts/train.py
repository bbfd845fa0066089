"""The same as ``nstorm-train``."""

from nstorm.cli.train import main

if __name__ == "__main__":
    main()
