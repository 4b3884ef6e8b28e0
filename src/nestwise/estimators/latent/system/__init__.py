"""Latent models with items, several equations, or an outcome that is not normal. `model.py` has a map."""
