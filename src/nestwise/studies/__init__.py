"""The papers' populations and designs, and the comparison with what was published."""
