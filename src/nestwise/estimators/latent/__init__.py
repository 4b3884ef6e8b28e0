"""Contextual models, whose predictors have a slope at each level. `model.py` has a map of the files."""
