"""Time and peak memory of `quality` on 200 images of 512 x 512 pixels, on one thread.

    python benchmarks/quality.py

Each number is a whole command, start included. The peer only reads the images with h5py, and takes
their standard deviation with NumPy. It needs a POSIX system.
"""

import contextlib
import os
import tempfile

from import_memory import measure
from scale import ctkit

from ctkit.report.text import format_table

PEER = 'import h5py; h5py.File("fbp.h5")["image"][:].std(axis=0)'


def main() -> None:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        ctkit("phantom low-contrast --size 512 -o phantom.h5")
        ctkit("project phantom.h5 --geometry parallel -o clean.h5")
        ctkit("simulate-noise clean.h5 --i0 1e6 --repeats 100 -o scans.h5")
        ctkit("reconstruct scans.h5 --solver fbp -o fbp.h5")
        found = {"quality": ctkit("quality fbp.h5"), "peer": measure("-c", PEER)}
    rows = [
        {
            "command": name,
            "CPU seconds": f"{seconds:.1f}",
            "times the peer": f"{seconds / found['peer'][1]:.1f}",
            "peak MB": round(peak),
        }
        for name, (peak, seconds) in found.items()
    ]
    print(format_table(rows, "markdown"))


if __name__ == "__main__":
    main()
