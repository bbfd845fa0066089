"""Image datasets, their caches and their batches."""
