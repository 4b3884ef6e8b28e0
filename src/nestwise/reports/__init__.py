"""What the reports on a user's own data compute: inputs, rival fits, the design and a reading in words."""

import lazy_loader

# The public names are listed in __init__.pyi and imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
