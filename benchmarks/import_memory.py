"""Peak memory and CPU time of importing a challenge-size folder, beside NumPy loading it.

    python benchmarks/import_memory.py [CASES_IN_A_BATCH]

The four batches repeat one simulated breast, so they are quick to make. At the full 1000 cases,
they and the output take 9 GB in TMPDIR. It needs a POSIX system.
"""

import gzip
import io
import os
import subprocess
import sys
import tempfile
from pathlib import Path

LOAD = """
import gzip, pathlib, sys, numpy
for path in pathlib.Path(sys.argv[1]).glob("*.gz"):
    numpy.load(gzip.open(path))
"""


def make_batches(scans: Path, folder: Path, cases: int) -> None:
    import h5py
    from numpy.lib import format as npy

    with h5py.File(scans) as h5:
        arrays = {"Sinogram": h5["sinogram"][0], "Phantom": 10 * h5["truth"][0]}
    for kind, case in arrays.items():
        header = io.BytesIO()
        npy.write_array_header_1_0(
            header, {"descr": "<f4", "fortran_order": False, "shape": (cases, *case.shape)}
        )
        # gzip reads members that follow each other as one stream.
        member = gzip.compress(case.astype("<f4").tobytes())
        for batch in range(1, 5):
            with (folder / f"{kind}_batch{batch}.npy.gz").open("wb") as stream:
                stream.writelines([gzip.compress(header.getvalue()), *[member] * cases])


def measure(*words: object) -> tuple[float, float]:
    """Megabytes at the peak, and CPU seconds."""
    process = subprocess.Popen([sys.executable, *map(str, words)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {words}")
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return peak_bytes / 1e6, usage.ru_utime + usage.ru_stime


def main(cases: int = 1000) -> None:
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        (folder := work / "challenge").mkdir()
        measure("-m", "ctkit", "phantom", "breast", "-n", 1, "--size", 512, "-o", work / "x.h5")
        measure(
            "-m", "ctkit", "project", work / "x.h5", "--geometry", "breast", "-o", work / "y.h5"
        )
        make_batches(work / "y.h5", folder, cases)
        ours = measure("-m", "ctkit", "import", folder, "-o", work / "scans.h5")
        peer = measure("-c", LOAD, folder)
    print(f"{4 * cases} cases")
    for label, (peak, seconds) in {"ctkit import": ours, "numpy.load, file by file": peer}.items():
        print(f"{label:26}{peak:6.0f} MB{seconds:7.1f} s")
    print(f"{'ratio':26}{ours[0] / peer[0]:6.2f}   {ours[1] / peer[1]:7.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
