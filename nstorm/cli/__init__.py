"""The console scripts: the only code that knows Hydra."""
