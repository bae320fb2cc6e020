"""Read images, annotations and plate maps; write labels, tables, outlines and overlays."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
