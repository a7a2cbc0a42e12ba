"""Whatever befalls a command, the old output or the whole new one is there, and nothing else."""

import os
import shutil
import signal
from dataclasses import dataclass

import pytest
from faults.forks import Ended
from faults.jobs import JOBS, ONLY_PRINT, SOLVER, WORKSPACE_JOBS, Job

from ctkit.commands._app import declared_commands
from ctkit.files.checksums import CheckedStream

pytestmark = pytest.mark.slow

PAGE = 4096


def every(wanted=lambda job: True):
    return pytest.mark.parametrize("trial", [n for n in JOBS if wanted(JOBS[n])], indirect=True)


# All commands share the code that puts output in place, so kills and signals are tried on one of
# each form: a file of cases, a set of files, a folder, a library's file, and one with a checkpoint.
each_form = pytest.mark.parametrize(
    "trial",
    ["degrade", "split", "export, dicom", "study init", "export, mat73", "train"],
    indirect=True,
)


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".partial" not in str(path))
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def stranded(place):
    return [
        *(place / "out").rglob(".*"),
        *(place / "tmp").glob(".*"),
        *(place / "tmp").glob("tmp*"),
    ]


@dataclass
class Trial:
    job: Job
    place: object
    forks: object
    clean: Ended
    new: dict
    old: dict

    def start(self, output=None, **faults):
        return self.forks.start(
            self.job.words(output), self.place, tmp=self.place / "tmp", **faults
        )

    def run(self, output=None, **faults):
        return self.forks.wait(self.start(output, **faults))

    def put_old(self):
        """What a killed run stranded stays."""
        for path in (self.place / "out").iterdir():
            if not path.name.startswith(".") and not self.old:
                shutil.rmtree(path)
        for name, content in self.old.items():
            (path := self.place / "out" / name).parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        (self.place / "out" / "a.h5.checkpoint").unlink(missing_ok=True)

    def state(self):
        """ "old" or "new"; or "moving", for a set that is caught between two renames."""
        found = contents(self.place / "out")
        found.pop("a.h5.checkpoint", None)  # train --resume goes on from it
        if found == self.old:
            return "old"
        if self.job.is_timed:
            with (self.place / "out" / self.job.output).open("rb") as stream:
                CheckedStream.of(stream).readall()
            return "new"
        if found == self.new:
            return "new"
        assert len(self.new) > 1, "a lone file is neither old nor new"
        assert found.items() <= self.old.items() or found.items() <= self.new.items(), "a mixture"
        return "moving"


@pytest.fixture(scope="module")
def clean_runs():
    return {}


@pytest.fixture
def trial(request, forks, place, new_place, clean_runs):
    job = JOBS[request.param]
    if job not in clean_runs:
        clean = forks.run(job.words(), first := new_place())
        assert clean.code == 0, clean.messages
        new = contents(first / "out")
        old = {name: content + b"old" for name, content in new.items() if job.replaces}
        if job.earlier:
            assert not forks.run([*job.words(), *job.earlier.split()], first).code
            old = contents(first / "out")
        clean_runs[job] = clean, new, old
    (made := Trial(job, place, forks, *clean_runs[job])).put_old()
    return made


def test_every_command_that_writes_is_tried():
    tried = {name.partition(",")[0] for name in JOBS} | WORKSPACE_JOBS.keys()
    assert tried | ONLY_PRINT == {command.name for command in declared_commands()}
    for command in declared_commands():
        assert command.name in tried or "output" not in command.run.__annotations__


@each_form
def test_killed_and_then_run_twice_at_once(trial, rounds, chance):
    for _ in range(rounds):
        trial.put_old()
        trial.run(after=chance.uniform(0.1, 0.9) * trial.clean.seconds)
        assert trial.state() in ("old", "new")
    trial.put_old()
    # Its last changes put the output in place and clear up.
    last = trial.clean.changes
    assert trial.run(at_change=chance.randint(max(1, last - 5), last)).code in (-signal.SIGKILL, 0)
    trial.state()

    trial.put_old()
    first, second = map(trial.forks.wait, [trial.start(), trial.start()])
    worse = max(first, second, key=lambda ended: ended.code)
    assert min(first.code, second.code) == 0, worse.messages
    assert not worse.code or (not trial.job.replaces and "exists already" in worse.errors[0])
    assert (trial.state(), stranded(trial.place)) == ("new", [])


@each_form
def test_interrupted(trial, rounds, chance):
    causes = {signal.SIGINT: "interrupted", signal.SIGTERM: "SIGTERM", signal.SIGHUP: "SIGHUP"}
    for _ in range(rounds):
        trial.put_old()
        send = chance.choice(list(causes))
        ended = trial.run(after=chance.uniform(0.1, 0.8) * trial.clean.seconds, send=send)
        if ended.code in (0, -send):  # the work was over
            assert trial.state() == "new"
            assert ended.code or not ended.was_signalled, "the signal was lost"
        else:
            assert ended.code == 128 + send, ended.messages
            assert [causes[send] in line for line in ended.errors] == [True]
            assert trial.state() in ("old", "new")
        assert not stranded(trial.place)


@every()
def test_a_full_disk(trial, rounds, chance, small_disk):
    """This also shows that each command writes through the shared code."""

    def pages(files):
        return sum(-(-len(content) // PAGE) for content in files.values())

    for _ in range(rounds):
        share = chance.uniform(0, 0.95)
        size = PAGE * max(1, pages(trial.old) + int(share * pages(trial.new)))
        if small_disk(trial.place / "out", size):
            trial.put_old()
            ended, cause = trial.run(), "No space left on device"
        else:
            limit = max(1000, int(share * max(map(len, trial.new.values()))))
            ended, cause = trial.run(file_bytes=limit), "File too large"
        assert ended.code == 1, ended.messages
        (error,) = ended.errors
        assert "out" in error.partition("error:")[2] or "tmp" in error
        assert cause in error or "more than the disk has left" in error
        assert (trial.state(), stranded(trial.place)) == ("old", [])


@pytest.mark.parametrize("trial", ["degrade", "rank", "report", "export"], indirect=True)
def test_a_closed_pipe(trial):
    ended = trial.run("-", stdout="closed")
    assert ended.code == 1
    assert ["reader closed the pipe" in line for line in ended.errors] == [True]
    assert not stranded(trial.place)


@every(lambda job: job.input)
def test_an_input_named_as_the_output(trial, chance):
    before = (source := trial.place / trial.job.input).read_bytes()
    link = trial.place / "out" / f"link-{trial.job.output}"
    chance.choice([os.symlink, os.link])(source, link)
    ended = trial.run(link)
    assert (ended.code, ["also an input" in line for line in ended.errors]) == (1, [True])
    assert source.read_bytes() == before


@pytest.mark.parametrize("name", JOBS)
def test_a_file_of_another_kind_is_never_replaced(forks, place, name):
    (notes := place / "out" / JOBS[name].output).write_text("my notes")
    ended = forks.run(JOBS[name].words(), place)
    assert (ended.code, len(ended.errors)) == (1, 1), ended.messages
    assert contents(place / "out") == {notes.name: b"my notes"}


@pytest.mark.parametrize("trial", ["split", "export, dicom"], indirect=True)
def test_a_set_of_files_is_never_a_mixture(trial):
    seen, number = set(), 0
    while "new" not in seen:
        trial.put_old()
        trial.run(at_change=(number := number + 1))
        seen.add(trial.state())
        shutil.rmtree(trial.place / "out")
        (trial.place / "out").mkdir()
    assert seen == {"old", "moving", "new"}


@pytest.mark.parametrize("trial", ["split"], indirect=True)
def test_an_interrupt_waits_until_a_set_is_in_place(trial):
    for number in range(trial.clean.changes - 8, trial.clean.changes + 4):
        trial.put_old()
        trial.run(at_change=number, send=signal.SIGINT)
        assert trial.state() in ("old", "new")
        assert not stranded(trial.place)


@pytest.mark.parametrize("trial", ["split"], indirect=True)
def test_two_different_splits_at_once_leave_one_of_them(trial, rounds):
    other = [*trial.job.words(), "--seed", "1"]
    assert not trial.forks.run(other, trial.place).code
    results = [trial.new, contents(trial.place / "out")]
    for _ in range(2 * rounds):
        both = [trial.start(), trial.forks.start(other, trial.place)]
        assert [trial.forks.wait(each).code for each in both] == [0, 0]
        assert contents(trial.place / "out") in results


@pytest.mark.parametrize("trial", ["degrade", "split"], indirect=True)
def test_a_file_system_without_locks(trial):
    assert trial.run(at_change=4, no_locks=True).code == -signal.SIGKILL
    assert stranded(trial.place)
    assert trial.run(no_locks=True).code == 0
    assert (trial.state(), stranded(trial.place)) == ("new", [])


def test_an_interrupt_that_a_destructor_swallows_still_stops_the_command(forks, place):
    swallow = """
        import signal, time

        class Brief:
            def __del__(self):
                signal.raise_signal(signal.SIGINT)

        Brief()
        for _ in range(500):
            time.sleep(0.01)
        return"""
    (place / "brief.py").write_text(SOLVER.replace("\n        return", swallow))
    ended = forks.run(
        ["reconstruct", "in/test.h5", "--solver", "brief.py", "-o", "out/a.h5"], place
    )
    assert (ended.code, list((place / "out").iterdir())) == (130, [])
