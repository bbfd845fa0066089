"""Compiled float32 CPU kernels for ResNet20."""
