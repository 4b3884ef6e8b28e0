"""The search for a sample size, and the check of a user's own design."""
