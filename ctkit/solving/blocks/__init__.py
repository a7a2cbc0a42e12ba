"""Parts to build solvers from. See docs/writing-solvers.md.

The public names are those of __init__.pyi. Each loads on first use, so only networks import torch.
"""

from lazy_loader import attach_stub

__getattr__, __dir__, __all__ = attach_stub(__name__, __file__)
