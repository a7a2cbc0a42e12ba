import torch
from closed_forms import exact_sinogram, scan

from ctkit import Context, Projector
from ctkit.solving.registry import find_solver


def test_the_network_does_not_run_after_the_steps_that_use_up_the_budget():
    A, solver = Projector(scan(size=24, views=24)), find_solver("robust-compact").cls(long_steps=3)
    solver.place(solver.build().eval(), "cpu")
    solver.attenuation = 0.02
    solver.network.usual_noise.fill_(1)  # which makes this scan a quiet one
    context, steps_before = Context(A=A, seeds=[0]), set()
    solver.network.register_forward_hook(lambda *_: steps_before.add(context.steps_done))
    solver.reconstruct(torch.tensor(exact_sinogram(A.geometry))[None], context)
    assert (steps_before, context.steps_done) == ({0}, 3)
