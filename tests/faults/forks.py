"""The real command, forked from one process that has imported everything: a start costs 1 s."""

import atexit
import contextlib
import gc
import io
import json
import os
import resource
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

_CHANGES = {"os.rename", "os.mkdir", "os.remove", "os.rmdir"}


@dataclass
class Ended:
    code: int
    messages: str
    seconds: float = 0
    """CPU time in the command itself, without the fork and the exit."""
    changes: int = 0
    """How often it made, renamed or removed a file or folder."""
    was_signalled: bool = False

    @property
    def errors(self):
        return [line for line in self.messages.splitlines() if ": error: " in line]


class Forks:
    def __init__(self, folder, warm_up):
        self._folder, self._count = folder, 0
        self._server = subprocess.Popen(
            [sys.executable, "-m", "faults.forks", json.dumps(warm_up)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ
            | {"PYTHONPATH": str(Path(__file__).parents[1]), "CTKIT_HELD_CORES": "0"}
            | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
        )

    def _ask(self, request):
        print(json.dumps(request, default=str), file=self._server.stdin, flush=True)
        return json.loads(self._server.stdout.readline())

    def start(self, words, cwd, **faults):
        """For the faults, see `_run`."""
        self._count += 1
        log = self._folder / f"{self._count}.log"
        return self._ask({"words": words, "cwd": cwd, "log": log, **faults}), log

    def wait(self, started):
        pid, log = started
        code = self._ask(pid)
        messages = log.read_text("utf-8", errors="replace")
        for sign in ("Traceback", "CTKIT_DEBUG", "Exception ignored", "HDF5-DIAG", "Fatal Python"):
            assert sign not in messages, messages
        facts = path.read_text() if (path := log.with_suffix(".json")).exists() else ""
        return Ended(code, messages, *json.loads(facts or "[]"))

    def run(self, words, cwd, **faults):
        return self.wait(self.start(words, cwd, **faults))

    def close(self):
        self._server.communicate()


def _run(
    words,
    cwd,
    log,
    stdin=os.devnull,
    stdout=os.devnull,
    tmp=None,
    after=None,
    at_change=None,
    send=signal.SIGKILL,
    file_bytes=None,
    memory_bytes=None,
    no_locks=False,
):
    """`send` comes `after` so many CPU seconds, which a busy machine does not change, or just
    before the change number `at_change`. The `stdout` "closed" is a pipe without a reader.
    """
    from ctkit.commands import main

    os.chdir(cwd)
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(os.open(stdin, os.O_RDONLY), 0)
    if stdout == "closed":
        reader, writer = os.pipe()
        os.close(reader)
    else:
        writer = os.open(stdout, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(writer, 1)
    os.close(writer)
    sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
    if tmp:
        os.environ["TMPDIR"] = tempfile.tempdir = tmp
    if file_bytes:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    if memory_bytes:
        import psutil

        resource.setrlimit(
            resource.RLIMIT_AS, (psutil.Process().memory_info().vms + memory_bytes,) * 2
        )
    if no_locks:
        _refuse_locks()
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    changes = 0

    def count(event, _):
        nonlocal changes
        if event in _CHANGES and (changes := changes + 1) == at_change:
            signal.raise_signal(send)

    sys.addaudithook(count)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup, ctkit would rightly ignore it
    sent = []

    def pass_on(*_):
        sent.append(send)
        signal.raise_signal(send)

    if send != signal.SIGKILL:  # left alone, the timer's signal kills just as SIGKILL does
        signal.signal(signal.SIGPROF, pass_on)
    sys.argv[1:] = words
    try:
        signal.setitimer(signal.ITIMER_PROF, after or 1000)
        main()
    finally:
        left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        facts = [(after or 1000) - left, changes, bool(sent)]
        Path(log).with_suffix(".json").write_text(json.dumps(facts))


def _refuse_locks():
    import errno
    import fcntl

    def refuse(*_):
        raise OSError(errno.ENOSYS, os.strerror(errno.ENOSYS))

    fcntl.flock = fcntl.lockf = refuse


def _child(request):
    code = 1
    try:
        try:
            _run(**request)
            code = 0
        except SystemExit as end:
            code = end.code or 0
        atexit._run_exitfuncs()
        sys.stdout.flush()
        gc.collect()  # destructors would run at a real exit, and may complain
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def _warm(commands):
    """Runs in a folder of its own, to load the modules, fonts and compiled kernels."""
    import torch
    from PIL import Image

    from ctkit.commands._app import build_app, declared_commands
    from ctkit.lab.feedback import figure
    from ctkit.lab.job import launch, worker
    from ctkit.supervisor import Ended

    def in_process(command, *, folder, **_):
        with contextlib.chdir(folder), contextlib.redirect_stderr(output := io.StringIO()):
            worker.work()
        return Ended(0, output.getvalue())

    # Jobs in processes of their own, and their pictures, are tested with the lab.
    launch.supervise, figure.draw_figure = (
        in_process,
        lambda path, *_: Image.new("L", (9, 9)).save(path),
    )
    # OpenMP's threads do not survive a fork, and a child would wait for them forever.
    torch.set_num_threads(1)
    torch.set_num_threads = lambda count: None
    declared_commands()
    for cwd, words in commands:
        with contextlib.chdir(cwd), contextlib.redirect_stdout(sys.stderr):
            build_app(words[0])(words, standalone_mode=False)
    gc.collect()
    gc.freeze()


def _serve():
    _warm(json.loads(sys.argv[1]))
    for line in sys.stdin:
        if isinstance(request := json.loads(line), dict):
            if not (answer := os.fork()):
                _child(request)
        else:
            deadline = time.monotonic() + 300
            while not (ended := os.waitpid(request, os.WNOHANG))[0]:
                time.sleep(0.01)
                if time.monotonic() > deadline:
                    os.kill(request, signal.SIGQUIT)
            answer = os.waitstatus_to_exitcode(ended[1])
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    _serve()
