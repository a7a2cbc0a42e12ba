from .operator import Array as Array
from .operator import Projector as Projector
