"""The training loop and what surrounds it: run folders, hardware and W&B."""
