"""Networks that map an image to one logit."""
