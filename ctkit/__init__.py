"""Fair benchmarks for 2-D CT reconstruction. See docs/python.md.

The public names are those of __init__.pyi. Each loads on first use, so importing ctkit is quick.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
