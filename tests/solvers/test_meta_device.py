"""Every solver at full size on torch's meta device, which has shapes and devices but no values.

It stands in for a GPU: a tensor that was left on the CPU is refused, as it would be there.
"""

import numpy as np
import pytest
import torch
from support import save_scans
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ctkit.files.cases import Scans
from ctkit.presets import preset
from ctkit.projector import Projector, engine, operator
from ctkit.projector.symmetries import scan_symmetries
from ctkit.solving.budget import Deadline
from ctkit.solving.reconstruct import cases_in_a_batch, run_solver
from ctkit.solving.registry import built_in, find_solver
from ctkit.solving.solver import Context
from ctkit.solving.spec import KEEP
from ctkit.solving.training.data import Dataset
from ctkit.solving.training.trainer import Trainer

aten, GEOMETRY = torch.ops.aten, preset("breast")
NAMES = sorted(set(built_in()) - {"ram-zeroshot"})  # it needs a download
MOST_IN_AN_ATTENTION_BATCH = 65_535  # CUDA's limit before torch 2.8


class MetaBackend:
    device, takes_numpy = "meta", False

    def __init__(self, geometry):
        self.geometry = geometry

    def apply(self, operation, batch):
        shapes = self.geometry.image_shape, self.geometry.sinogram_shape
        assert batch.is_meta
        assert batch.shape[1:] == shapes[not operation.gives_sinogram]
        return batch.new_empty(len(batch), *shapes[operation.gives_sinogram])


def _all_true(index):
    """The shape of what a mask selects depends on its values."""
    is_mask = index is not None and index.is_meta and index.dtype == torch.bool
    return torch.ones(index.shape, dtype=torch.bool) if is_mask else index


class LikeAGpu(TorchDispatchMode):
    """Whatever is read back is 1."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        if any(tensor.is_meta for tensor in tensors):
            if function is aten._local_scalar_dense.default:
                return torch.ones((), dtype=args[0].dtype).item()
            if function is aten._to_copy.default and kwargs.get("device") == torch.device("cpu"):
                return torch.ones(args[0].shape, dtype=kwargs.get("dtype", args[0].dtype))
            if function in (aten.index.Tensor, aten.index_put_.default, aten.index_put.default):
                tensors = [args[0], *args[2:3]] if args[0].is_meta else tensors  # CPU indices go
                args = args[0], [_all_true(index) for index in args[1]], *args[2:]
            on_cpu = [tensor for tensor in tensors if not tensor.is_meta and tensor.ndim]
            if on_cpu and function is not aten.copy_.default:
                raise RuntimeError(f"{function} mixes devices")
        return function(*args, **kwargs)


@pytest.fixture
def A(monkeypatch):
    real, attend = engine.make_backend, torch.nn.functional.scaled_dot_product_attention
    adam = torch.optim.Adam

    def backend(name, geometry, device, threads):
        return MetaBackend(geometry) if device == "meta" else real(name, geometry, device, threads)

    def attention(query, *others):
        assert len(query) <= MOST_IN_AN_ATTENTION_BATCH
        return attend(query, *others)

    monkeypatch.setattr(operator, "resolve_device", str)
    monkeypatch.setattr(engine, "make_backend", backend)
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", attention)
    # A GPU has a fused Adam, and the meta device has none.
    monkeypatch.setattr(torch.optim, "Adam", lambda *a, fused=None, **k: adam(*a, **k))
    with LikeAGpu(), np.errstate(all="ignore"):
        yield Projector(GEOMETRY, device="meta", threads=1)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    ones = [np.ones((4, *shape), "f4") for shape in (GEOMETRY.sinogram_shape, GEOMETRY.image_shape)]
    path = save_scans(tmp_path_factory.mktemp("meta") / "scans.h5", GEOMETRY, *ones, list("abcd"))
    with Scans(path) as file:
        yield file


def test_a_tensor_left_on_the_cpu_is_refused(A):
    image = A.asarray(np.ones(GEOMETRY.image_shape))
    assert A.fbp(A(image * torch.tensor(2.0))).is_meta
    with pytest.raises(RuntimeError, match="mixes devices"):
        torch.nn.functional.conv2d(image.float()[None], torch.ones(1, 1, 3, 3))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_training_step_and_inference_stay_on_the_gpu(A, scans, name):
    solver = find_solver(name).cls()
    if solver.trainable:
        data = Dataset([scans], A, KEEP)
        trainer = Trainer(solver, data, data, seed=0)
        trainer.step()
        assert any(weight.grad is not None for weight in trainer.network.parameters())
        assert all(weight.is_meta for weight in trainer.network.parameters())
        solver.network.eval()
    count = cases_in_a_batch(solver, A)
    context = Context(A=A, seeds=list(range(count)), max_steps=2)
    images = run_solver(solver, np.ones((count, *GEOMETRY.sinogram_shape), "f4"), context)
    assert images.shape == (count, 512, 512)


class Waits(TorchDispatchMode):
    """Counts what makes Python wait for a GPU: reading from it, and copying to it."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is aten._to_copy.default:
            self.count += kwargs.get("device", args[0].device) != args[0].device
        elif function in (aten._local_scalar_dense.default, aten.nonzero.default):
            self.count += args[0].is_meta
        elif function is aten.index.Tensor and args[0].is_meta:
            indices = [index for index in args[1] if index is not None]
            self.count += any(x.dtype == torch.bool or not x.is_meta for x in indices)
        return function(*args, **(kwargs or {}))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["itnet", "dd-supervised", "fbpconvnet", "pnp", "fastdiff-flow-px-con", "limited-arc"]
)
def test_queued_training_steps_wait_for_the_gpu_once(A, scans, name):
    data = Dataset([scans], A, KEEP)
    data._bytes_left = np.inf  # as on a GPU with room for the scans
    trainer = Trainer(find_solver(name).cls(), data, data, seed=0)
    for symmetry in scan_symmetries(GEOMETRY):  # each copies its tables once
        symmetry.of_sinogram(A.asarray(scans.sinograms([0])))
    trainer.queued_steps(4, Deadline())
    with Waits() as waits:
        trainer.queued_steps(3, Deadline())
    assert (trainer.can_queue, trainer.record.step, waits.count) == (True, 7, 1)
