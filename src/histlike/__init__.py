"""Fast, careful inference on HistFactory likelihoods."""

import lazy_loader

__version__ = "0.2.0"

# The public names are listed in __init__.pyi. Each loads on first use, so that reading
# a workspace does not wait for the engine.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
