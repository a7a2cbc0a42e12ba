"""What a back end must do: four linear maps, in two pairs of transposes."""

import subprocess
from enum import IntEnum
from typing import Any, Protocol


class Operation(IntEnum):
    FORWARD = 0  # line integrals, as joseph.py defines them
    ADJOINT = 1
    SMEAR = 2  # FBP's weighted back-projection, as detector_map.py defines it
    SMEAR_TRANSPOSE = 3

    @property
    def transpose(self) -> "Operation":
        return Operation(self ^ 1)

    @property
    def gives_sinogram(self) -> bool:
        return self in (Operation.FORWARD, Operation.SMEAR_TRANSPOSE)

    @property
    def follows_rays(self) -> bool:
        return self in (Operation.FORWARD, Operation.ADJOINT)


class KernelError(Exception):
    """A back end's kernel cannot be built, or gives wrong values. The text says which."""


def last_line(error: Exception) -> str:
    """A compiler's message ends with the cause."""
    if isinstance(error, subprocess.CalledProcessError):  # whose text is a long command line
        return f"{error.cmd[0]} failed; Triton needs a C compiler and Python's headers"
    return (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")


class Backend(Protocol):
    device: str
    takes_numpy: bool  # or else torch tensors on `device`

    def apply(self, operation: Operation, batch: Any) -> Any:
        """Map (case, row, column) to (case, view, bin) or back, in float32 or float64."""
