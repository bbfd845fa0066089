"""Numba kernels for ResNet20's layers on the CPU."""
