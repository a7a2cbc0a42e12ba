"""The stacks of one import. Only a few stay open, as a folder may hold thousands."""

import contextlib
from functools import partial

from ctkit.importers.containers.opening import open_container
from ctkit.importers.source import Reading, Source
from ctkit.importers.stacks import Stack, stack_in

_MOST_OPEN = 6


def stack_of(
    source: Source,
    reading: Reading,
    key: str | None = None,
    axes: str | None = None,
    sinogram_shape: tuple[int, int] | None = None,
) -> Stack:
    """An array of a file. Do not keep it: ask again for each case that you read."""
    held, request = reading.open_stacks, (source, key, axes, sinogram_shape)
    if request not in held:
        if not held:
            reading.open_files.callback(partial(_close_down_to, reading, 0))
        with contextlib.ExitStack() as closing:
            container = closing.enter_context(open_container(source.path, source.name))
            stack = stack_in(container, source.path, source.name, key, axes, sinogram_shape)
            held[request] = stack, closing.pop_all()
        _close_down_to(reading, _MOST_OPEN)
    held.move_to_end(request)
    return held[request][0]


def _close_down_to(reading: Reading, count: int) -> None:
    while len(reading.open_stacks) > count:
        reading.open_stacks.popitem(last=False)[1][1].close()
