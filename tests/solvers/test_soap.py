"""SOAP goes on, whatever its gradients and its eigensolver do."""

import pytest
import torch

from ctkit.solving.blocks import Soap


def fitted_error(interval, upset):
    """After fitting a matrix to ones, with `upset` applied to the first gradients."""
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(12, 30))
    optimizer = Soap([weight], 0.05, interval)
    for step in range(40):
        weight.grad = weight.detach() - 1
        if step < 3:
            weight.grad = upset(weight.grad)
        optimizer.step()
    return (weight - 1).abs().mean().item()


@pytest.mark.parametrize("interval", [1, 10])
@pytest.mark.parametrize("scale", [0, 1e-22, 1e-40, float("nan")])
def test_an_idle_or_broken_start_does_not_stop_the_fit(interval, scale):
    gain = 1 - fitted_error(interval, lambda g: scale * torch.randn_like(g))
    assert gain > (1 - fitted_error(interval, lambda g: g)) / 2 > 0.01


@pytest.mark.parametrize("interval", [1, 10])
@pytest.mark.parametrize("scale", [1e30, float("inf")])
def test_a_huge_gradient_leaves_the_weights_finite(interval, scale):
    assert fitted_error(interval, lambda g: scale * g) < 2


@pytest.mark.parametrize("interval", [1, 10])
def test_it_takes_adams_steps_if_the_eigensolver_fails(monkeypatch, interval):
    def fail(matrix):
        assert (matrix.device.type, matrix.dtype) == ("cpu", torch.float64)
        raise torch.linalg.LinAlgError("The algorithm failed to converge")

    monkeypatch.setattr(torch.linalg, "eigh", fail)
    assert fitted_error(interval, lambda g: g) < 0.3


@pytest.mark.parametrize("interval", [1, 10])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("shape", [(), (8,), (100_000,), (2, 100_000), (8, 4, 3, 3)])
def test_every_kind_of_layer_goes_downhill_after_a_broken_gradient(interval, dtype, shape):
    torch.manual_seed(0)
    weight = torch.nn.Parameter(torch.zeros(shape, dtype=dtype))
    optimizer = Soap([weight], 0.01, interval)
    for slope in (1, float("nan"), 1):
        weight.grad = torch.full_like(weight, slope)
        optimizer.step()
    assert -1 < weight.float().mean() < 0


@pytest.mark.parametrize("interval", [1, 10])
def test_without_momentum_it_turns_back_at_once(interval):
    def moves_back(**options):
        weight = torch.nn.Parameter(torch.zeros(1, 1))
        optimizer = Soap([weight], 0.01, interval, **options)
        for slope in (1, 1, 1, -1):
            before, weight.grad = weight.item(), torch.full_like(weight, slope)
            optimizer.step()
        return weight.item() > before

    assert moves_back(betas=(0, 0.8))
    assert not moves_back()
