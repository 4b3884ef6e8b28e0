"""Our speed as a ratio to a peer's, measured in one run: ``make bench``."""
