"""Sharing work among threads, for code that releases the GIL."""

import math
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

Job = TypeVar("Job")

extra_seconds: dict[int, float] = defaultdict(float)
"""For each thread, the CPU time that it has spent on shared work beyond an equal part.

On a busy machine one thread does the jobs of those that wait for a core. A clock allows for that.
"""

start_up_seconds: dict[int, float] = defaultdict(float)
"""For each thread, the CPU time that it has spent while the clocks were stopped."""


def available_threads() -> int:
    """The cores this process may use, which under a scheduler are fewer than the machine's."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
        return min(cores, _container_cores() or cores)
    return os.cpu_count() or 1


@cache
def _container_cores() -> int | None:
    """A container sees all cores, but may have a quota of time that is worth only a few."""
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text("ascii").split()
        return math.ceil(int(quota) / int(period))
    except (OSError, ValueError):  # "max" is no quota
        return None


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
    queue, threads, spent = iter(jobs), min(threads, len(jobs)), []

    def drain() -> None:
        thread = threading.get_native_id()
        began = time.thread_time() - start_up_seconds[thread]
        for job in queue:
            work(job)
        spent.append((thread, time.thread_time() - start_up_seconds[thread] - began))

    helpers = [_pool().submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:
        jobs.clear()
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    equal_part = sum(seconds for _, seconds in spent) / threads
    for thread, seconds in spent:
        extra_seconds[thread] += seconds - equal_part


def spans(length: int, parts: int) -> list[tuple[int, int]]:
    """At most `parts` non-empty ranges of nearly equal length that cover `length`."""
    parts = max(1, min(parts, length))
    return list(pairwise(length * part // parts for part in range(parts + 1)))
