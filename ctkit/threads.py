"""Sharing work among threads, for code that releases the GIL."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from typing import TypeVar

Job = TypeVar("Job")


def available_threads() -> int:
    """The cores this process may use, which under a scheduler are fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="ctkit")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads


def share(work: Callable[[Job], object], jobs: Iterable[Job], threads: int) -> None:
    """Do every job, each on whichever thread is free, the caller's included."""
    jobs = list(jobs)
    if threads <= 1 or len(jobs) <= 1:
        for job in jobs:
            work(job)
        return
    queue = iter(jobs)

    def drain() -> None:
        for job in queue:
            work(job)

    helpers = [_pool().submit(drain) for _ in range(min(threads, len(jobs)) - 1)]
    try:
        drain()
    finally:
        jobs.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()


def spans(length: int, parts: int) -> list[tuple[int, int]]:
    """At most `parts` non-empty ranges of nearly equal length that cover `length`."""
    parts = max(1, min(parts, length))
    return list(pairwise(length * part // parts for part in range(parts + 1)))
