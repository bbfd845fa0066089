"""The Weights & Biases integration."""
