"""Atomic writes, tensor files, run directories and their record schemas."""
