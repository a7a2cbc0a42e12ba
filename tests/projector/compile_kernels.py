"""Compile the Triton kernels without a GPU, and report what the compiler made of them.

    python tests/projector/compile_kernels.py [--all] [--json] [--dump FOLDER]

The real back end asks for them through Triton's own JIT, so they are specialised as on a GPU.
"""

# ruff: noqa: E402

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

sys.path[:0] = [str(folder) for folder in Path(__file__).resolve().parents[1:3]]

from closed_forms import scan

from ctkit.projector.backend import Operation
from ctkit.projector.gpu.backend import TritonBackend

# chip, detector, batch, type
SOME = [
    (90, "flat", 128, "float32"),
    (80, "arc", 16, "float32"),
    (90, "arc", 1, "float64"),
]
ALL = [
    (chip, detector, batch, dtype)
    for chip in (80, 90)
    for detector in ("flat", "arc")
    for batch in (1, 2, 4, 8, 16, 32, 128)
    for dtype in ("float32", "float64")
]


def compiled(chip, detector, batch, dtype):
    driver = mock.Mock()
    driver.get_current_device.return_value = chip  # Triton caches by device
    driver.get_current_target.return_value = GPUTarget("cuda", chip, 32)
    triton.runtime.driver.set_active(driver)
    kernels, run = {}, triton.JITFunction.run

    def compile_only(function, *arguments, **options):
        kernel = run(function, *arguments, **options | {"warmup": True})
        kernels[kernel.hash] = kernel

    geometry = scan(detector, size=32, views=16)
    with mock.patch.object(triton.JITFunction, "run", compile_only):
        for operation in Operation:
            shape = geometry.image_shape if operation.gives_sinogram else geometry.sinogram_shape
            given = torch.zeros(batch, *shape, dtype=getattr(torch, dtype))
            TritonBackend(geometry, "cpu").apply(operation, given)
    return kernels.values()


def disassembly(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        Path(file.name).write_bytes(kernel.asm["cubin"])
        tool = triton.knobs.nvidia.cuobjdump.path
        usage = subprocess.check_output([tool, "--dump-resource-usage", file.name], text=True)
        tool = triton.knobs.nvidia.nvdisasm.path
        return usage + subprocess.check_output(
            [tool, "-c", "-ndf", file.name], text=True, stderr=subprocess.STDOUT
        )


def facts(code):
    jumps = re.finditer(r"BRA.*`\((\.L_x_\d+)\)", code)
    loops = "".join(code[code.index(f"{jump[1]}:") : jump.start()] for jump in jumps)
    return {
        "registers": int(re.search(r"REG:(\d+)", code)[1]),
        "spilled_bytes": int(re.search(r"STACK:(\d+)", code)[1]),
        "atomics": len(re.findall(r"\b(ATOM|RED\b|REDG)", code)),
        "wide_loads_in_loops": loops.count("LDG.E.128"),
        "barriers_in_loops": loops.count("BAR.SYNC"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="every variant; takes minutes")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--dump", type=Path, help="a folder for the disassembly")
    parser.add_argument("--names", action="store_true", help="no disassembly; for older Tritons")
    options = parser.parse_args()
    if options.names:
        print(triton.__version__, *sorted({kernel.name for kernel in compiled(*SOME[1])}))
        return
    rows = []
    for variant in ALL if options.all else SOME:
        for kernel in compiled(*variant):
            code = disassembly(kernel)
            names = dict(zip(("chip", "detector", "batch", "dtype"), variant, strict=True))
            rows.append({"kernel": kernel.name} | names | facts(code))
            if options.dump:
                options.dump.mkdir(parents=True, exist_ok=True)
                name = "-".join(map(str, (kernel.name, *variant)))
                (options.dump / f"{name}.sass").write_text(code)
    if options.json:
        print(json.dumps(rows))
        return
    for row in (list(rows[0]), *(row.values() for row in rows)):
        print(
            *(
                str(cell).ljust(max(15 * (name == "kernel"), len(name), 7))
                for name, cell in zip(rows[0], row, strict=True)
            )
        )


if __name__ == "__main__":
    main()
