import os
import signal
import subprocess
import sys
import threading
import time

import pytest

from ctkit import clocks, threads
from ctkit.clocks import CpuClock, IdleWatch, OwnClock, clock_on
from ctkit.errors import UsageError
from ctkit.solving.budget import Deadline, OutOfTime, enforced, parse_budget


def test_waiting_uses_no_cpu_time_and_work_does():
    began = time.process_time()
    with enforced(deadline := Deadline(0.15, clock="cpu")):
        time.sleep(0.4)
    assert deadline.remaining > 0
    with pytest.raises(OutOfTime), enforced(deadline):
        while True:
            pass
    assert deadline.remaining <= 0
    assert time.process_time() - began > 0.1  # the sleep did not shorten the work


def test_a_solver_that_waits_for_ever_is_stopped_on_the_cpu_clock(monkeypatch):
    monkeypatch.setattr(clocks, "_LEAST_IDLE_SECONDS", 0.1)
    monkeypatch.setattr(clocks, "_LEAST_BUSY_SHARE", 0.5)
    with pytest.raises(OutOfTime), enforced(deadline := Deadline(0.3, clock="cpu")):
        time.sleep(999)
    assert deadline.remaining > 0


def burn(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.mark.parametrize("clock", clocks.CLOCKS)
def test_start_up_outlasts_a_budget_which_then_goes_on(clock, monkeypatch):
    monkeypatch.setattr(clocks, "_LEAST_IDLE_SECONDS", 0.1)
    after = None
    with pytest.raises(OutOfTime), enforced(deadline := Deadline(0.15, clock=clock)):
        with clocks.stopped(), clocks.stopped():
            burn(0.35)
        after = deadline.total()
        burn(5)
    assert after is not None
    assert 0 <= after < 0.1
    assert 0.15 <= deadline.total() < 1


def test_start_up_in_one_thread_is_not_shared_out_as_work():
    def work(job):
        with clocks.stopped():
            burn(0.2 * job)

    before = dict(threads.extra_seconds)
    threads.share(work, [0, 1], 2)
    assert all(abs(s - before.get(key, 0)) < 0.02 for key, s in threads.extra_seconds.items())


def test_a_process_that_is_timed_from_outside_counts_its_start_up(monkeypatch):
    monkeypatch.setattr(clocks, "_may_stop", True)
    clocks.keep_running()
    deadline = Deadline(clock="cpu")
    with clocks.stopped():
        burn(0.05)
    assert deadline.total() >= 0.05


def test_a_process_that_gets_a_fiftieth_of_a_core_does_not_hang():
    watch = IdleWatch(20, tick=1)
    assert not any(watch.hangs(second / 50) for second in range(1000))
    assert any(watch.hangs(20) for _ in range(22))


BURN = "import time\nwhile time.process_time() < 0.2: pass\n"


@pytest.mark.parametrize("clock", ["own", "cpu"])
def test_the_work_of_a_child_counts_once_it_has_ended(clock):
    deadline = Deadline(clock=clock)
    subprocess.run([sys.executable, "-Sc", BURN])
    assert deadline.total() >= 0.17  # the system counts in hundredths


@pytest.mark.parametrize("clock", ["own", "cpu"])
def test_the_work_of_a_child_counts_while_it_lives_and_only_once(clock):
    deadline, before = Deadline(clock=clock), time.process_time()
    words = [sys.executable, "-Suc", f"{BURN}print()\ninput()"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        assert deadline.total() >= 0.17
        child.communicate(b"\n")
    assert clock == "own" or deadline.total() - (time.process_time() - before) < 0.3


def test_a_new_cpu_clock_knows_of_earlier_children():
    subprocess.run([sys.executable, "-Sc", BURN])
    assert CpuClock()() - time.process_time() >= 0.17


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows how long threads wait")
def test_sleep_counts_on_the_own_clock():
    with pytest.raises(OutOfTime), enforced(deadline := Deadline(0.2, clock="own")):
        time.sleep(999)
    assert deadline.remaining <= 0


@pytest.mark.skipif(sys.platform != "linux", reason="it stops a process")
def test_being_stopped_does_not_count_even_if_an_alarm_rings_meanwhile():
    code = (
        "import os, signal\n"
        "from ctkit.solving.budget import Deadline, enforced\n"
        "with enforced(deadline := Deadline(0.25, clock='own')):\n"
        "    os.kill(os.getpid(), signal.SIGSTOP)\n"
        "print(deadline.total())"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as child:
        os.waitpid(child.pid, os.WUNTRACED)
        time.sleep(0.5)
        child.send_signal(signal.SIGCONT)
        assert float(child.stdout.read()) < 0.25


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows how long threads wait")
def test_sleep_is_recorded_with_the_work_that_it_belongs_to():
    first = Deadline(clock="own")
    time.sleep(0.4)
    assert first.total() > 0.3
    time.sleep(0.4)
    assert Deadline(clock="own").total() < 0.3


class Machine:
    """A scheduler on paper, with eight cores. `run` takes each thread's CPU and waiting seconds."""

    def __init__(self, monkeypatch):
        self.wall, self.threads = 0.0, {}
        monkeypatch.setattr(clocks, "_SHOWS_WAITS", True)
        monkeypatch.setattr(clocks, "_thread_times", lambda _: dict(self.threads))
        monkeypatch.setattr(clocks, "available_threads", lambda: 8)
        monkeypatch.setattr(clocks, "_readers_seconds", lambda: 0.0)
        monkeypatch.setattr(time, "monotonic", lambda: self.wall)
        monkeypatch.setattr(CpuClock, "__call__", lambda _: self.cpu())
        monkeypatch.setattr(OwnClock, "_listen_for_waking", lambda _: None)
        self.clock = OwnClock()
        self.run(0)

    def cpu(self):
        return sum(times.cpu for times in self.threads.values())

    def run(self, wall, *uses):
        self.wall += wall
        for thread, (cpu, waited) in enumerate(uses):
            old = self.threads.get((0, thread), clocks._Times())
            self.threads[0, thread] = clocks._Times(old.cpu + cpu, old.waited + waited)
        self.clock.census.due = 0
        return self.clock()


@pytest.mark.parametrize(
    ("turns", "seconds"),
    [
        pytest.param([(1, *[(1, 0)] * 8)], 1, id="idle, all threads"),
        pytest.param([(1, (1, 0), *[(0, 0)] * 7)], 1, id="idle, one of many"),
        pytest.param([(1, (0.3, 0), (0.3, 0))], 1, id="idle, with sleep and handing over"),
        pytest.param([(4, *[(1, 3)] * 8)], 1, id="busy, all threads"),
        pytest.param([(4, (1, 3), *[(0, 0)] * 7)], 1, id="busy, one of many"),
        pytest.param([(2, (0.5, 1))], 1, id="busy, with sleep"),
        pytest.param([(4, (2, 2), (0, 4)), (4, (0, 4), (2, 2))], 2, id="busy, taking turns"),
        pytest.param([(2, *[(1, 1)] * 16)], 2, id="idle, more threads than cores"),
    ],
)
def test_the_own_clock_shows_the_time_of_an_idle_machine(monkeypatch, turns, seconds):
    machine = Machine(monkeypatch)
    for _ in range(100):
        for wall, *uses in turns:
            machine.run(wall / 100, *((cpu / 100, waited / 100) for cpu, waited in uses))
    assert machine.run(0) == pytest.approx(seconds)


def test_a_thread_that_does_the_jobs_of_another_is_charged_for_its_own_part(monkeypatch):
    spent = threading.local()

    def work(seconds):
        spent.seconds = getattr(spent, "seconds", 0) + seconds

    monkeypatch.setattr(time, "thread_time", lambda: getattr(spent, "seconds", 0))
    before = threads.extra_seconds[caller := threading.get_native_id()]
    threads.share(work, [1] * 8, threads=2)
    assert time.thread_time() - (threads.extra_seconds[caller] - before) == pytest.approx(4)


def test_a_budget_for_each_core_and_the_clock_of_a_gpu():
    assert (parse_budget("4x1m30s", "cpu"), parse_budget("4x1m30s", "wall")) == (360, 90)
    assert (clock_on("cpu", "cpu"), clock_on("cuda:0", "cpu")) == ("cpu", "wall")
    with pytest.raises(UsageError, match="Did you mean 'cpu'"):
        clock_on("cuda:0", "cpus")
