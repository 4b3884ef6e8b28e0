"""From files to DataFrames, and from formulas to checked, sorted arrays."""
