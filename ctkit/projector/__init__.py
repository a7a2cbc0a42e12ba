"""The forward projection, its adjoint, and FBP. See docs/projector.md.

The names of __init__.pyi load on first use, so that choosing a device needs no NumPy.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
