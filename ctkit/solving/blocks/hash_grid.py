"""A multiresolution hash encoding of the square (Müller et al., ACM Trans. Graph. 41(4), 2022)."""

import torch
from torch import Tensor, nn

_PRIME = 2654435761


def grid_resolutions(levels: int, coarsest: int, finest: int) -> list[int]:
    """Cells along a side, in geometric progression. A single level is the finest."""
    shrink = (min(coarsest, finest) / finest) ** (1 / max(levels - 1, 1))
    return [round(finest * shrink**level) for level in reversed(range(levels))]


class HashGrid(nn.Module):
    """Features of each pixel of a `size` x `size` image, as (pixel, levels x features).

    Each level is a grid of nodes, interpolated bilinearly at the pixels' centres. A level with no
    more nodes than `entries` gives each node its own entry. In a finer one, node (i, j) has the
    entry (i XOR 2654435761 j) mod `entries`.
    """

    def __init__(
        self,
        size: int,
        resolutions: list[int],
        features: int,
        entries: int,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.levels = nn.ModuleList(
            _Level(size, cells, features, entries, generator) for cells in resolutions
        )

    def forward(self) -> Tensor:
        return torch.cat([level() for level in self.levels]).flatten(1).T


class _Level(nn.Module):
    entry: Tensor | None
    interpolation: Tensor
    shares: Tensor
    neighbours: Tensor

    def __init__(
        self, size: int, cells: int, features: int, entries: int, generator: torch.Generator | None
    ) -> None:
        super().__init__()
        nodes = torch.arange(cells + 1)
        hashed = (nodes ^ (_PRIME * nodes[:, None])).flatten() % entries
        self.register_buffer("entry", hashed if len(hashed) > entries else None)
        table = torch.empty(features, min(entries, len(hashed)))
        self.table = nn.Parameter(table.uniform_(-1e-4, 1e-4, generator=generator))
        # Pixels lie on a lattice, so interpolation is a product with one matrix on each side.
        place = (torch.arange(size) + 0.5) * cells / size
        self.register_buffer("interpolation", (1 - (place[:, None] - nodes).abs()).clamp(min=0))
        shares, neighbours = self.interpolation.topk(2, dim=1)
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer("neighbours", neighbours, persistent=False)

    def forward(self) -> Tensor:
        values = self.table if self.entry is None else self.table.index_select(1, self.entry)
        size, side = self.interpolation.shape
        values = values.view(-1, side, side)
        if not values.is_cpu:
            return self.interpolation @ (values @ self.interpolation.T)
        columns = self._sparse_product(values.permute(2, 1, 0).reshape(side, -1))
        rows = self._sparse_product(columns.T.reshape(side, -1))
        return rows.view(size, -1, size).transpose(0, 1)

    def _sparse_product(self, matrix: Tensor) -> Tensor:
        """`interpolation @ matrix` without the zeros. On a GPU its gradient would need a sort."""
        return nn.functional.embedding_bag(
            self.neighbours, matrix, per_sample_weights=self.shares, mode="sum"
        )
