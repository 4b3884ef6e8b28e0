"""From files to DataFrames, and from formulas to checked, sorted arrays."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, submodules=["datasets"])  # for nw.datasets
