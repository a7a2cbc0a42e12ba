import ctypes
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from closed_forms import relative_error, scan

from ctkit.errors import CtkitError
from ctkit.projector import Projector, devices, dispatch, torch_build
from ctkit.projector.devices import (
    describe_device,
    is_out_of_memory,
    processor_name,
    resolve_device,
)


@pytest.fixture
def driver(monkeypatch, tmp_path):
    """A machine with an NVIDIA GPU and its driver."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    facts = SimpleNamespace(driver=13000, chip=9.0, cuda="13.0")

    def tell_version(pointer):
        pointer._obj.value = facts.driver

    library = SimpleNamespace(cuDriverGetVersion=tell_version)
    calls = SimpleNamespace(**vars(ctypes) | {"CDLL": lambda _: library})
    monkeypatch.setattr(torch_build, "ctypes", calls)
    monkeypatch.setattr(torch_build, "_newest_chip", lambda: facts.chip)
    build = torch_build._torch_build()
    monkeypatch.setattr(torch_build, "_torch_build", lambda: build | {"cuda": facts.cuda})
    (tmp_path / "nvidia0").touch()
    monkeypatch.setattr(devices, "_DEVICES", tmp_path)
    return facts


@pytest.fixture
def two_gpus(driver, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch, "ones", lambda *_, device: torch.zeros(1))


def test_without_a_gpu_nothing_imports_torch(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    code = """
import sys
from ctkit.geometry import Geometry
from ctkit.projector import Projector
from ctkit.projector.devices import describe_device, is_out_of_memory
g = Geometry(angles=[0], bins=2, bin_mm=1, image_size=2, pixel_mm=1, beam="parallel")
A = Projector(g, device="auto")
A.fbp(A(A.asarray([[1, 2], [3, 4]])))
print(describe_device(A.device), A.backend, is_out_of_memory(OSError()), "torch" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"cpu cpu False False\n"


@pytest.mark.parametrize(
    ("visible", "expected"),
    [("1,0", "cuda:0"), ("GPU-8932f937", "cuda:0"), ("", "cpu"), ("-1", "cpu"), ("-1,0", "cpu")],
)
def test_auto_takes_a_gpu_unless_it_is_hidden(two_gpus, monkeypatch, caplog, visible, expected):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert resolve_device() == expected
    assert not caplog.text


@pytest.mark.parametrize(
    ("facts", "way_out"),
    [({"cuda": None}, "built without CUDA"), ({"driver": 12080}, "580"), ({"chip": 7.0}, "cu126")],
)
def test_a_gpu_that_torch_cannot_use_is_neither_taken_nor_reserved(
    driver, two_gpus, caplog, facts, way_out
):
    vars(driver).update(facts)
    assert resolve_device() == "cpu"
    assert way_out in caplog.text
    assert not devices.gpus_to_reserve("auto").names
    with pytest.raises(CtkitError, match=way_out):
        resolve_device("cuda")


@pytest.mark.parametrize("facts", [{}, {"chip": 0}, {"cuda": "12.6", "driver": 12020, "chip": 7.0}])
def test_one_that_it_can_use_is(driver, two_gpus, facts):
    vars(driver).update(facts)
    assert resolve_device() == "cuda:0"
    assert list(devices.gpus_to_reserve("auto").names) == ["0"]
    assert not devices.gpus_to_reserve("cpu").names


def test_a_job_that_holds_a_gpu_never_takes_the_cpu_in_silence(driver, monkeypatch, caplog):
    (devices._DEVICES / "nvidia0").unlink()
    driver.cuda = None
    assert (resolve_device(), caplog.text) == ("cpu", "")
    monkeypatch.setenv("CTKIT_HELD_GPU", "0")
    assert resolve_device() == "cpu"
    assert "there is a GPU" in caplog.text


def test_explicit_devices(two_gpus, monkeypatch):
    assert [resolve_device(n) for n in ("cpu", "cuda", "cuda:1")] == ["cpu", "cuda:0", "cuda:1"]
    with pytest.raises(CtkitError, match="only cuda:0, cuda:1"):
        resolve_device("cuda:2")
    with pytest.raises(CtkitError, match="no device 'gpu'"):
        resolve_device("gpu")
    gpu = SimpleNamespace(name="H100", total_memory=80 * 2**30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: gpu)
    assert describe_device("cuda:1") == "cuda:1 (H100, 80 GiB)"
    assert processor_name("cuda:1") == "H100"


def test_apple_is_taken_only_for_work_that_uses_torch(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(devices, "platform", SimpleNamespace(machine=lambda: "arm64"))
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", lambda *_, device: torch.zeros(1))
    assert (resolve_device(), resolve_device(uses_torch=True)) == ("cpu", "mps")


def test_out_of_memory_is_told_from_other_failures():
    with pytest.raises(RuntimeError) as real:
        torch.empty(2**60, dtype=torch.uint8)
    assert is_out_of_memory(real.value)
    assert is_out_of_memory(torch.OutOfMemoryError())
    assert is_out_of_memory(MemoryError())
    assert not is_out_of_memory(RuntimeError("CUDA error: an illegal memory access"))
    assert not is_out_of_memory(ValueError("out of memory"))


def test_a_gpu_without_triton_projects_on_the_cpu_and_says_so(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "triton", None)
    for name in ("backend", "kernels"):
        monkeypatch.delitem(sys.modules, f"ctkit.projector.gpu.{name}", raising=False)
        monkeypatch.delattr(f"ctkit.projector.gpu.{name}", raising=False)
    assert dispatch.resolve_backend("auto", "cuda:99") == "cpu"
    assert "Triton is not installed" in caplog.text
    with pytest.raises(CtkitError, match="Triton is not installed"):
        dispatch.resolve_backend("triton", "cuda:99")


def test_back_ends_that_cannot_be_had_are_refused():
    with pytest.raises(CtkitError, match="Did you mean 'triton'"):
        Projector(scan(), backend="tritn")
    with pytest.raises(CtkitError, match="needs a CUDA or ROCm device"):
        Projector(scan(), backend="triton")


def test_tensors_on_a_device_without_a_back_end_are_copied_there_and_back():
    """torch's lazy device stands in for Apple's: its tensors, too, have no memory for NumPy."""
    pytest.importorskip("torch._lazy.ts_backend").init()
    A, x = Projector(scan(size=8, views=4)), torch.rand(2, 8, 8, requires_grad=True)
    found, expected = A.fbp(A(x.to("lazy"))), A.fbp(A(x))
    assert found.device.type == "lazy"
    assert np.array_equal(found.detach().cpu(), expected.detach())
    gradients = [torch.autograd.grad(image.square().sum(), x)[0] for image in (found, expected)]
    assert relative_error(*gradients) < 1e-6


def test_a_process_tries_only_its_own_gpu(two_gpus, monkeypatch):
    tried = []
    monkeypatch.setattr(torch, "ones", lambda *_, device: tried.append(device) or torch.zeros(1))
    assert [resolve_device(name, gpu=1) for name in ("auto", "cuda")] == tried == ["cuda:1"] * 2


@pytest.mark.parametrize("visible", ["", "-1"])
def test_a_hidden_gpu_is_never_reserved(driver, monkeypatch, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert not devices.gpus_to_reserve("cuda").names
