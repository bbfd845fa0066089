"""The same as ``nstorm-predict``."""

from nstorm.cli.predict import main

if __name__ == "__main__":
    main()
