"""Validated settings, and the presets in ``conf/``."""
