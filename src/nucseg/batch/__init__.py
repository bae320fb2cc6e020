"""Segment many files into one output directory, atomically and resumably."""

import lazy_loader

# The command line's help needs the options, but not NumPy.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
