"""Datasets: sources and caches, splits, batches and return tables."""
