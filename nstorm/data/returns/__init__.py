"""Tables of asset returns."""
