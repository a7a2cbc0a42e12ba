import os
import subprocess
import sys
from pathlib import Path

import h5py
import pytest
from support import run, save_noisy_scans

from ctkit import CtkitError, Images
from ctkit.caveats import accepted_names, caveats_in
from ctkit.cores import reserved_cores
from ctkit.files.hdf5 import FailedJobError, failure_reason
from ctkit.projector.devices import gpus_to_reserve
from ctkit.study.jobs import failures, run_job
from ctkit.study.templates import init_study
from ctkit.threads import available_threads

pytestmark = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")


@pytest.fixture(autouse=True)
def private_locks(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def python(code):
    return [sys.executable, "-c", code]


def test_jobs_that_overlap_in_time_never_share_a_core():
    code = "import os, time; a = time.time(); time.sleep(0.4); "
    code += "print(a, time.time(), *os.sched_getaffinity(0), os.environ['OMP_NUM_THREADS'])"
    command = [sys.executable, "-m", "ctkit", "study", "job", "--", *python(code)]
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    jobs = [
        subprocess.Popen(
            command, stdout=subprocess.PIPE, preexec_fn=lambda: os.sched_setaffinity(0, two_cores)
        )
        for _ in range(4)
    ]
    spans = sorted(tuple(map(float, job.communicate()[0].split())) for job in jobs)
    for index, (_, end, core, threads) in enumerate(spans):
        assert threads == 1
        assert all(other != core or start >= end for start, _, other, _ in spans[index + 1 :])


def test_cores_are_given_back_and_a_nested_job_does_not_wait_for_its_parent():
    before = os.sched_getaffinity(0)
    with reserved_cores(1) as cores:
        assert os.sched_getaffinity(0) == set(cores)
        run("study", "job", "--", *python("pass"), timeout=60)
    assert os.sched_getaffinity(0) == before
    with pytest.raises(CtkitError, match="fewer threads"), reserved_cores(available_threads() + 1):
        pass


def test_a_failure_is_recorded_passed_on_listed_and_removed(tmp_path):
    model, images = str(tmp_path / "model.h5"), str(tmp_path / "images.h5")
    assert run_job(python("raise SystemExit(3)")) == 3
    scans, ctkit = str(save_noisy_scans(tmp_path / "scans")), [sys.executable, "-m", "ctkit"]
    training = ["train", scans, "--val", scans, "--solver", "no-luck", "-o", model]
    assert run_job([*ctkit, *training], record=model) == 0
    solving = ["reconstruct", scans, "--model", model, "--name", "ours", "--seed=7", "-o", images]
    assert run_job([*ctkit, *solving], record=images) == 0
    with pytest.raises(FailedJobError, match="no solver 'no-luck'") as failed:
        Images(images)
    assert (failed.value.solver, failed.value.seed) == ("ours", 7)
    assert run_job([*ctkit, *solving, "--sed"], record=images) == 0
    assert "--sed" in failure_reason(images)
    assert [row["file"] for row in failures(tmp_path, remove=True)] == [images, model]
    assert not list(tmp_path.glob("*.h5"))


@pytest.mark.parametrize(("number", "status"), [(9, 0), (11, 0), (15, 143)])
def test_a_crash_is_a_failure_but_being_stopped_is_not(tmp_path, number, status):
    record = str(tmp_path / "a.h5")
    assert run_job(python(f"import os; os.kill(os.getpid(), {number})"), record=record) == status
    assert (f"signal {number}" in (failure_reason(record) or "")) == (status == 0)


def test_init_never_overwrites_an_edit(tmp_path):
    init_study("breast", tmp_path / "a")
    init_study("breast", tmp_path / "a")
    (tmp_path / "a/boards.mk").write_text("mine")
    with pytest.raises(CtkitError, match=r"boards\.mk exists"):
        init_study("breast", tmp_path / "a")
    assert (tmp_path / "a/boards.mk").read_text() == "mine"
    with pytest.raises(CtkitError, match="Did you mean 'low-dose'"):
        init_study("lowdose", tmp_path / "b")


@pytest.mark.parametrize("visible", ["5", "5,GPU-8932f937"])
def test_jobs_that_overlap_in_time_never_share_a_gpu(visible, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setenv("CTKIT_HELD_CORES", "0")  # so that only the GPUs hold the jobs back
    code = "import os, time; a = time.time(); time.sleep(0.4); "
    code += "print(a, time.time(), os.environ['CUDA_VISIBLE_DEVICES'])"
    command = [sys.executable, "-m", "ctkit", "study", "job", "--device=cuda", "--", *python(code)]
    jobs = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    spans = sorted(
        (float(a), float(b), gpu) for a, b, gpu in (j.communicate()[0].split() for j in jobs)
    )
    for index, (_, end, gpu) in enumerate(spans):
        assert gpu in visible.split(",")
        assert all(other != gpu or start >= end for start, _, other in spans[index + 1 :])


def test_a_second_job_gets_the_other_gpu_and_a_nested_one_keeps_its_parents(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,7")
    with reserved_cores(1, gpus_to_reserve("cuda:0")):
        assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,7"  # or its number would change
        with reserved_cores(1, gpus_to_reserve("cuda")):
            assert os.environ["CTKIT_HELD_GPU"] == "2"
        with monkeypatch.context() as other_job:
            other_job.delenv("CTKIT_HELD_GPU")
            with reserved_cores(1, gpus_to_reserve("cuda")):
                assert os.environ["CUDA_VISIBLE_DEVICES"] == "7"
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "2,7"
    assert "CTKIT_HELD_GPU" not in os.environ


def test_a_refusal_stops_the_study_and_its_variable_goes_past(tmp_path, monkeypatch):
    scans, record = save_noisy_scans(tmp_path / "scans.h5"), tmp_path / "a.h5"
    with h5py.File(scans, "r+") as h5:
        h5["truth"][...] = h5["truth"][()][:, ::-1]
    words = ["study", "job", "--record-failure", record, "--", sys.executable, "-m", "ctkit"]
    words += ["reconstruct", scans, "--solver", "fbp", "-o", record]
    command = [sys.executable, "-m", "ctkit", *words]
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert not record.exists()
    monkeypatch.setenv("CTKIT_ACCEPT", "angles truth")
    assert subprocess.run(command, capture_output=True).returncode == 0
    with Images(record) as images:
        assert accepted_names(caveats_in(images.history)) == ["truth"]


def test_ctkits_own_command_runs_in_the_job_on_its_cores_and_fails_alike(tmp_path):
    program, record = Path(sys.executable).with_name("ctkit"), tmp_path / "a.h5"
    (solver := tmp_path / "mine.py").write_text(
        "import os, psutil\n"
        "job = psutil.Process().parent().cmdline()\n"
        "raise ValueError('job' in job, len(os.sched_getaffinity(0)), os.getenv('OMP_NUM_THREADS'))"
    )
    words = [program, "study", "job", "--record-failure", record, "--", program, "reconstruct"]
    words += [save_noisy_scans(tmp_path / "s.h5"), "--solver", solver, "--name=ours", "-o", record]
    subprocess.run(words, check=True, env=os.environ | {"OMP_NUM_THREADS": "9"})
    with pytest.raises(FailedJobError, match=r"\(True, 1, '1'\)") as failed:
        Images(record)
    assert failed.value.solver == "ours"
