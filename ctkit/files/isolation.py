"""Running compiled parsers in a child process.

On damaged bytes HDF5 can loop for ever, and GDCM and SciPy's MATLAB reader can abort. In a child
with limits on time and memory, each of these becomes a message. It is no sandbox.
"""

import atexit
import contextlib
import faulthandler
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from ctkit.errors import CtkitError
from ctkit.files.damage import damaged, parsing

MOST_SECONDS = 60.0
MOST_BYTES = 2 << 30
_SLOW_BYTES_A_SECOND = 5_000_000  # one call may have to pass through the whole file

T = TypeVar("T")

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_lock = threading.Lock()
_children: dict[int, subprocess.Popen] = {}  # by parent, since a fork must not share the pipes
_serving = threading.Event()


def is_isolated() -> bool:
    """Whether this process is the child."""
    return _serving.is_set()


def isolated(name: str, function: Callable[..., T], *arguments: Any) -> T:
    """`function(*arguments)`, which reads the file called `name`. Paths must be absolute."""
    sizes = [path.stat().st_size for path in arguments if isinstance(path, Path)]
    seconds = MOST_SECONDS + sum(sizes) // _SLOW_BYTES_A_SECOND
    with _lock:
        child = _child()
        assert child.stdin is not None and child.stdout is not None
        try:
            pickle.dump((name, seconds, function, arguments), child.stdin)
            child.stdin.flush()
            result = pickle.load(child.stdout)  # made by `serve`, never taken from the file
        except (EOFError, OSError, pickle.UnpicklingError):
            _stop()
            raise damaged(name, f"its decoder crashed or took over {seconds:g} s") from None
        except BaseException:
            _stop()  # or the next call would get this one's answer
            raise
    if isinstance(result, CtkitError):
        raise result
    return result


def _child() -> subprocess.Popen:
    if (child := _children.get(os.getpid())) is None or child.poll() is not None:
        _stop()
        child = _children[os.getpid()] = subprocess.Popen(
            [sys.executable, "-c", _START, *(os.path.realpath(entry) for entry in sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=None if os.environ.get("CTKIT_DEBUG") else subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},  # each thread reserves memory
        )
    return child


@atexit.register
def _stop() -> None:
    if (child := _children.pop(os.getpid(), None)) is not None:
        with contextlib.suppress(OSError), child:
            child.kill()


def serve() -> None:
    _serving.set()
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # decoders print
    with contextlib.suppress(ImportError, ValueError, OSError):  # not every system has limits
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
        name, seconds, function, arguments = pickle.load(sys.stdin.buffer)
        faulthandler.dump_traceback_later(seconds, exit=True)  # works while C code holds the GIL
        try:
            with parsing(name):
                result = function(*arguments)
        except CtkitError as error:
            result = error
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(result, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
