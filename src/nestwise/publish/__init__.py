"""Running the notebooks and building the book."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach(__name__, ["page"])
