"""One battery for every back end. It needs neither pytest nor an installed ctkit.

    python tests/projector/test_backends.py               on a GPU; fails if there is none
    python tests/projector/test_backends.py --interpret   Triton's kernels on the CPU, at toy size

The reference is the CPU back end in float64, which the other tests hold to closed forms and ASTRA.
"""

# ruff: noqa: E402

import contextlib
import copy
import gc
import importlib.util
import os
import pickle
import sys
import tracemalloc
import unittest
from pathlib import Path
from unittest import mock

INTERPRET = __name__ == "__main__" and "--interpret" in sys.argv
if __name__ == "__main__":
    sys.path[:0] = [str(folder) for folder in Path(__file__).resolve().parents[1:3]]
    os.environ["TRITON_INTERPRET"] = str(int(INTERPRET))  # Triton reads it on import

import numpy as np
import torch
from closed_forms import KINDS, exact_sinogram, raster, relative_error, scan

from ctkit.errors import CtkitError
from ctkit.geometry import even_angles
from ctkit.projector import Projector, dispatch, engine
from ctkit.projector.devices import describe_device, resolve_device

HAS_GPU = torch.cuda.is_available()
ANGLES = [0.1, 2.4, -1.9]  # steep rays, both kinds in one view, flat rays


def maps(A):
    """The four linear maps, each with the shape that it takes."""

    def fbp_transpose(image):
        zero = image.new_zeros(*image.shape[:-2], *A.geometry.sinogram_shape).requires_grad_()
        return torch.autograd.grad(A.fbp(zero), zero, image)[0]

    image, sinogram = A.geometry.image_shape, A.geometry.sinogram_shape
    return {
        "forward": (A, image),
        "adjoint": (A.T, sinogram),
        "fbp": (A.fbp, sinogram),
        "fbp transpose": (fbp_transpose, image),
    }


def noise(*shape, seed=0):
    """White and of zero mean: no smoothness hides a wrong weight."""
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def dot(a, b):
    return (a.cpu().double() * b.cpu().double()).sum().item()


class Battery:
    device, backend, compiler = "cpu", "cpu", "aot_eager"
    has_float64 = True

    def cases(self):
        """Geometries and batch sizes. The batches end just past a group of lanes."""
        yield scan("flat", size=17, bins=19, angles=ANGLES, bin_offset=2.3), 33
        yield scan("arc", size=10, bins=35, angles=ANGLES[1:], bin_offset=-0.25), 1
        yield scan("parallel", size=9, bins=6, angles=even_angles(5, 225)), 3
        yield scan("parallel", size=1, bins=1, views=1), 1

    def projector(self, geometry=None):
        geometry = geometry or scan(size=3, bins=4, angles=[0.7])
        return Projector(geometry, device=self.device, backend=self.backend)

    def assert_close(self, found, expected, tolerance=1e-4):
        self.assertEqual(found.shape, expected.shape)
        found, expected = (a.detach().cpu() for a in (found, expected))
        for case in range(len(found)):
            self.assertLess(relative_error(found[case], expected[case]), tolerance, f"case {case}")

    def test_agreement_with_the_reference_and_adjointness(self):
        for geometry, batch in self.cases():
            reference, given, found = maps(Projector(geometry)), {}, {}
            for name, (function, shape) in maps(self.projector(geometry)).items():
                with self.subTest(name, geometry=str(geometry), batch=batch):
                    given[name] = noise(batch, *shape, seed=len(name))
                    found[name] = function(given[name].to(self.device))
                    self.assertEqual(found[name].dtype, torch.float32)
                    self.assert_close(found[name], reference[name][0](given[name].double()))
            for one, other in (("forward", "adjoint"), ("fbp", "fbp transpose")):
                with self.subTest(f"{one}, {other}", geometry=str(geometry), batch=batch):
                    gap = dot(found[one], given[other]) - dot(given[one], found[other])
                    typical = dot(found[one], found[one]) ** 0.5
                    self.assertLess(abs(gap), 1e-5 * typical)

    def test_first_and_second_derivatives(self):
        if not self.has_float64:
            self.skipTest("finite differences need float64")
        A = self.projector()

        def function(x):
            return A.fbp((A(A.T(A(x).sin()) / 100) / 50).cos())

        x = (noise(2, 3, 3).double() / 100).to(self.device).requires_grad_()
        step, weights = 1e-7 * noise(2, 3, 3, seed=1).double().to(self.device), x.detach().cos()

        def value_and_gradient(x):
            value = (function(x) * weights).sum()
            return value, torch.autograd.grad(value, x, create_graph=True)[0]

        gradient = value_and_gradient(x)[1]
        (curvature,) = torch.autograd.grad(gradient, x, step)
        above, below = value_and_gradient(x + step), value_and_gradient(x - step)
        self.assertAlmostEqual((above[0] - below[0]).item() / 2 / dot(gradient, step), 1, 5)
        self.assert_close(curvature, (above[1] - below[1]) / 2, 1e-5)

    def test_forward_mode_and_vmap(self):
        A, x = self.projector(), noise(2, 3, 3).to(self.device)
        self.assert_close(torch.func.jvp(A, (x.cos(),), (x,))[1], A(x), 1e-6)
        self.assert_close(torch.vmap(A, in_dims=2)(x.movedim(0, 2)), A(x), 1e-6)

    def test_mixed_precision_is_projected_in_float32(self):
        A, kind = self.projector(), torch.device(self.device).type
        x = noise(2, 3, 3).to(self.device, torch.bfloat16).requires_grad_()
        with torch.autocast(kind, torch.bfloat16):
            found = A.fbp(A(x))
            found.sum().backward()
        self.assertEqual((found.dtype, x.grad.dtype), (torch.float32, torch.bfloat16))
        self.assertTrue(torch.equal(found, A.fbp(A(x.float()))))

    def test_compiled_whole_even_on_first_use_and_after_the_projector_is_gone(self):
        geometry = scan(size=3, bins=5, angles=[0.4])

        def function(A, x):
            return A.fbp(A(A.T(A(x).sin())), "ram-lak") * x

        torch.compiler.reset()
        compiled = torch.compile(function, fullgraph=True, backend=self.compiler)
        for batch in (2, 3):
            x = (noise(batch, 3, 3) / 100).requires_grad_()
            found = compiled(self.projector(geometry), x.to(self.device))
            gc.collect()
            gradient = torch.autograd.grad(found.sum(), x)[0]
            expected = function(Projector(geometry), x)
            self.assert_close(found, expected)
            self.assert_close(gradient, torch.autograd.grad(expected.sum(), x)[0])

    def test_results_are_of_the_kind_given(self):
        A, x = self.projector(), noise(2, 3, 3)
        expected = Projector(A.geometry)(x)
        reversed_and_frozen = x.flip(0).numpy()[::-1]
        reversed_and_frozen.flags.writeable = False
        self.assertIsInstance(found := A(reversed_and_frozen), np.ndarray)
        self.assert_close(torch.from_numpy(found), expected)
        self.assertEqual(A(x).device, x.device)
        native = A.asarray(reversed_and_frozen)
        self.assertIsInstance(native, np.ndarray if self.device == "cpu" else torch.Tensor)
        self.assertEqual(str(A(native).device), str(native.device))
        strided = x.permute(2, 0, 1).contiguous().to(self.device).permute(1, 2, 0)
        self.assert_close(A(strided), expected)
        self.assertEqual(A.fbp(A(strided[:0])).shape, (0, 3, 3))

    def test_copies_keep_the_device_and_back_end(self):
        A = self.projector()
        for B in (A.with_views([0]), copy.deepcopy(A), pickle.loads(pickle.dumps(A))):
            self.assertEqual((B.device, B.backend), (resolve_device(self.device), self.backend))

    def test_results_repeat_and_nan_stays_in_its_case(self):
        for function, shape in maps(self.projector()).values():
            given = noise(3, *shape).to(self.device)
            clean = function(given)
            given[1] = torch.nan
            found = function(given)
            self.assertTrue(found[1].isnan().any())
            self.assertTrue(torch.equal(found[::2], clean[::2]))

    def test_inference_does_not_spoil_later_training(self):
        A = self.projector(scan(size=2, bins=3, views=1))
        y = torch.ones(1, 3, device=self.device, requires_grad=True)
        with torch.inference_mode():
            A.fbp(y)
        A.fbp(y).sum().backward()
        self.assertGreater(y.grad.abs().sum().item(), 0)

    def test_memory_is_flat(self):
        A, x = self.projector(), noise(64, 3, 3).to(self.device).requires_grad_()

        def held_after(steps):
            for _ in range(steps):
                A.fbp(A(x)).sum().backward()
            gc.collect()
            arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
            return (
                sum(
                    trace.size
                    for trace in tracemalloc.take_snapshot().filter_traces([arrays]).traces
                )
                if tracemalloc.is_tracing()
                else 0,
                sum(type(value) is torch.Tensor for value in gc.get_objects()),
                torch.cuda.memory_allocated() if HAS_GPU else 0,
            )

        held_after(1)
        if self.backend == "cpu":
            tracemalloc.start()
            self.addCleanup(tracemalloc.stop)
        self.assertEqual(held_after(1), held_after(3))


def planted_faults():
    """For each, a patch of the Triton back end, and a map and batch that meet it."""
    from ctkit.projector.gpu import backend

    tables, pack = dict(backend._TABLES), backend.TritonBackend._pack

    def all_steep(geometry, dtype):
        rays = tables["rays"](geometry, dtype)
        rays.view("i4")[..., 1] &= ~1
        return rays

    def table(name, make):
        return mock.patch.dict(backend._TABLES, {name: make})

    def scaled(name, factor):
        return table(name, lambda *arguments: factor * tables[name](*arguments))

    def first_case(self, operation, batch, lanes):
        return pack(self, operation, batch[:1].expand_as(batch), lanes)

    no_compiler = mock.patch.object(backend, "_launch", side_effect=OSError("no C compiler"))
    one_lane = mock.patch.object(backend.TritonBackend, "_pack", first_case)
    return {
        "flat rays read the wrong plane": (table("rays", all_steep), "forward", 1),
        "the rays are 1 % too long": (scaled("steps", 1.01), "adjoint", 1),
        "the weights are not finite": (scaled("turns", 0), "fbp", 2),
        "no pixel is asked": (scaled("pixels_per_ray", 0), "fbp transpose", 1),
        "every lane reads case 0": (one_lane, "forward", 3),
        "nothing compiles": (no_compiler, "forward", 1),
    }


class TritonBattery(Battery):
    backend = "triton"

    @contextlib.contextmanager
    def new_process(self):
        from ctkit.projector.gpu import checked

        dispatch._warn_once.cache_clear()
        with (
            mock.patch.object(dispatch, "_faults", {}),
            mock.patch.object(dispatch, "_is_gpu", lambda _: True),
            mock.patch.object(checked, "_passed", set()),
            mock.patch.dict(engine.ENGINES, clear=True),
            np.errstate(all="ignore"),
        ):
            yield

    def test_a_faulty_kernel_gives_way_to_the_cpu_or_is_refused(self):
        geometry = scan("flat", size=6, bins=9, angles=ANGLES)
        for fault, (patch, name, cases) in planted_faults().items():
            function, shape = maps(Projector(geometry, backend="cpu"))[name]
            given = noise(cases, *shape)
            with self.subTest(fault), patch:
                with self.new_process(), self.assertLogs("ctkit", "WARNING") as logs:
                    A = Projector(geometry, device=self.device)
                    self.assert_close(maps(A)[name][0](given.to(self.device)), function(given))
                    self.assertEqual((A.backend, A.with_views([0]).backend), ("cpu", "cpu"))
                self.assertEqual(["runs on the CPU" in line for line in logs.output], [True])
                with self.new_process(), self.assertRaisesRegex(CtkitError, "--backend auto"):
                    maps(self.projector(geometry))[name][0](given.to(self.device))


class TestCpu(Battery, unittest.TestCase):
    pass


@unittest.skipUnless(INTERPRET, "test_triton.py runs it, in a process of its own")
class TestTritonInterpreted(TritonBattery, unittest.TestCase):
    pass


@unittest.skipUnless(torch.backends.mps.is_available(), "no Apple GPU")
class TestCpuFromApple(Battery, unittest.TestCase):
    device, has_float64 = "mps", False


@unittest.skipUnless(HAS_GPU, "no GPU")
class TestCpuFromGpu(Battery, unittest.TestCase):
    device = "cuda"


@unittest.skipUnless(HAS_GPU, "no GPU")
class TestTritonOnGpu(TritonBattery, unittest.TestCase):
    device, backend, compiler = "cuda", "triton", "inductor"

    def cases(self):
        yield from super().cases()
        angles = np.random.default_rng(0).uniform(-7, 7, 45)
        for kind in KINDS:
            for batch in (2, 7, 16, 65):
                yield scan(kind, size=101, bins=150, angles=angles, bin_offset=-11.3), batch
            yield scan(kind, size=512, views=128, bins=1024), 1
        yield scan(size=256, views=256, bins=256), 128
        yield scan("arc", size=512, views=2304, bins=736, bin_offset=1.125), 2

    def test_a_plain_projector_stays_on_the_gpu_without_waiting_for_it(self):
        for function, shape in maps(Projector(scan())).values():
            given = noise(4, *shape).cuda()
            function(given)
            torch.cuda.set_sync_debug_mode("error")
            try:
                self.assertTrue(function(given).is_cuda)
            finally:
                torch.cuda.set_sync_debug_mode("default")

    def test_the_current_stream_is_used(self):
        """A graph records only what is launched on its own stream."""
        A, x = self.projector(scan()), noise(4, 64, 64).cuda()
        expected, graph = A.T(A(2 * x)), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            found = A.T(A(x))
        x *= 2
        graph.replay()
        self.assertTrue(torch.equal(found, expected))

    def test_offsets_beyond_32_bits(self):
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < 30 * 2**30:
            self.skipTest("it needs 30 GiB")
        A, y = self.projector(scan(size=256, views=2, bins=256)), noise(33_000, 2, 256).cuda()
        images = A.T(y)
        self.assertGreater(images.numel(), 2**31)
        self.assert_close(images[-2:], A.T(y[-2:]), 1e-6)
        self.assert_close(A(images)[-2:], A(images[-2:]), 1e-6)

    @unittest.skipUnless(torch.cuda.device_count() > 1, "one GPU")
    def test_a_second_gpu(self):
        A, x = self.projector(), noise(2, 3, 3)
        self.assertEqual(str((found := A(x.to("cuda:1"))).device), "cuda:1")
        self.assert_close(found, A(x))


@unittest.skipUnless(HAS_GPU and importlib.util.find_spec("pyronn"), "no GPU with PYRO-NN")
class TestPyronnOnGpu(unittest.TestCase):
    """It has another ray model and no adjoint, so closed forms are all that it can be held to."""

    def test_closed_forms(self):
        geometry = scan(size=256, views=360, bin_offset=2.3)
        A, exact = Projector(geometry, device="cuda", backend="pyronn"), exact_sinogram(geometry)
        self.assertLess(relative_error(A(raster(256)), exact), 1e-2)
        self.assertLess(relative_error(A.fbp(exact), Projector(geometry).fbp(exact)), 1e-2)


if __name__ == "__main__":
    if INTERPRET:
        sys.argv.remove("--interpret")
    else:
        try:
            print("Testing on", describe_device(resolve_device("cuda")), file=sys.stderr)
        except CtkitError as error:
            sys.exit(f"These tests need a GPU, or else --interpret: {error}")
    unittest.main(defaultTest="TestTritonInterpreted" if INTERPRET else None, verbosity=2)
