"""Linear models whose residuals are correlated or unequal. `reference.py` has the likelihood in NumPy."""
