"""When a block computes with its own CPU kernels."""

import torch


def suits_kernels(*tensors: torch.Tensor) -> bool:
    """If not, a block computes in plain torch."""
    return all(tensor.is_cpu and tensor.dtype == torch.float32 for tensor in tensors)
