"""A solver that amplifies rounding gets batches of one size, however the cases are divided."""

import h5py
import numpy as np
from support import save_noisy_scans

import ctkit
from ctkit import Solver


class Sensitive(Solver):
    name = "sensitive"
    amplifies_rounding = True

    def fixed_batch(self, A):
        return 3

    def reconstruct(self, sinogram, context):
        seeds = np.array(context.seeds)[:, None, None] % 7
        return context.A.fbp(sinogram) * len(sinogram) + seeds


def test_a_short_batch_is_filled_up_so_that_shards_get_the_same_images(tmp_path):
    scans = save_noisy_scans(tmp_path / "scans.h5", 4)

    def images(shard):
        ctkit.reconstruct(scans, tmp_path / "out.h5", solver=Sensitive, shard=shard, batch_size=2)
        with ctkit.Images(tmp_path / "out.h5", may_be_shard=True) as file:
            return file.images(range(len(file)))

    whole = images(None)
    assert len(whole) == 4
    assert np.array_equal(whole, np.concatenate([images("1/2"), images("2/2")]))


def test_a_filled_up_batch_gets_as_many_steps_as_a_full_one(tmp_path, monkeypatch):
    clock = [0.0]

    class Slow(Sensitive):
        def fixed_batch(self, A):
            return 8

        def reconstruct(self, sinogram, context):
            for _ in context.steps(1000):
                clock[0] += len(sinogram)
            return context.A.fbp(sinogram)

    monkeypatch.setattr("ctkit.solving.budget.now", lambda _: clock[0])
    scans, output = save_noisy_scans(tmp_path / "scans.h5", 9), tmp_path / "out.h5"
    ctkit.reconstruct(scans, output, solver=Slow, budget=1600, clock="wall")
    with h5py.File(output) as file:
        (steps,) = set(file["per_case/steps"])
    assert 80 < steps <= 100
