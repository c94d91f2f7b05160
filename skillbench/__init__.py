"""Measure local models and Agent Skills on your own repository's history and tests."""

import lazy_loader

# Imported on first use, so that `--help` is quick and `mine` works without a model engine.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
