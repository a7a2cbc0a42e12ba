"""Adding many values into few places, repeatably and without sorting them.

On a GPU, float additions come in any order, so torch's repeatable version sorts all indices first.
Integer additions give the same sum in any order.
"""

import torch
from torch import Tensor


def scattered_sum(index: Tensor, values: Tensor, length: int) -> Tensor:
    """For each place below `length`, the sum of the values whose index it is."""
    # Apple's GPU has no 64-bit atomic addition, and float16 cannot hold the scale.
    if values.is_cpu or values.is_mps or values.dtype == torch.float16 or not values.numel():
        return values.new_zeros(length).scatter_add_(0, index.flatten(), values.flatten())
    return sum_in_integers(index.flatten(), values.flatten(), length)


def sum_in_integers(index: Tensor, values: Tensor, length: int) -> Tensor:
    largest = values.abs().max().clamp(min=torch.finfo(values.dtype).tiny)
    steps = 2.0 ** (62 - len(values).bit_length())  # so that even their total cannot overflow
    whole = (values / largest * steps).round_().long()
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("default")
    try:
        sums = whole.new_zeros(length).scatter_add_(0, index, whole)
    finally:
        torch.set_deterministic_debug_mode(mode)
    return sums.to(values.dtype) / steps * largest
