"""Training under torchrun. tools/check_torchrun.sh has the slower checks."""

import pytest
from solving import torchrun_check

import ctkit
from ctkit.errors import UsageError

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torchrun_check.prepare()


def test_two_processes_give_the_weights_of_one():
    torchrun_check.check_same_weights()


def test_processes_cannot_all_take_one_gpu(monkeypatch):
    place = {"RANK": "0", "LOCAL_RANK": "0", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
    for name, value in (place | {"MASTER_ADDR": "127.0.0.1"}).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match="CUDA_VISIBLE_DEVICES"):
        ctkit.train("train.h5", "model.h5", val="val.h5", solver="uneven.py", device="cuda:0")
