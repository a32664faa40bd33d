"""Workspace documents: read, validate and patch. Nothing here imports the engine."""

import lazy_loader

# `histlike.build` is looked up here, but reading a workspace should not wait for it.
__getattr__ = lazy_loader.attach(__name__, ["build"])[0]
