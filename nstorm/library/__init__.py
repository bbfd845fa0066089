"""Training from the user's own Python code, without Hydra or run directories."""
