"""Tasks: problems with their settings, data and metrics. They depend on no method."""
