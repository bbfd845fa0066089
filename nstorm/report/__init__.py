"""Tables and figures from finished runs. Nothing in this package imports torch."""
