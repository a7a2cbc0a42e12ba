"""The dose at which noise outweighs streaks in a small breast scan as it does at full size.

Noise is what 100,000 photons a ray change in the FBP. Streaks are what the FBP differs by from
that of 16 times as many views, which has the same blur. Both are RMS inside the field of view.
"""

import numpy as np

import ctkit
from ctkit.simulate.noise import with_photon_noise
from ctkit.simulate.phantoms import FIELD_MM, breast

I0 = 1e5


def noise_over_streaks(size: int) -> float:
    geometry = ctkit.load_geometry("breast", size, FIELD_MM / size)
    A = ctkit.Projector(geometry)
    dense = A.for_geometry(geometry.replace(angles=ctkit.even_angles(16 * geometry.views)))
    random = np.random.default_rng(0)
    images = np.array([breast(size, random) for _ in range(8)], np.float32)
    sinogram = A(images)
    noisy = with_photon_noise(sinogram, I0, random)[0].astype(np.float32)
    clean, mask = A.fbp(sinogram), geometry.field_of_view_mask()
    noise, streaks = (
        np.linalg.norm((other - clean)[:, mask])
        for other in (A.fbp(noisy), dense.fbp(dense(images)))
    )
    return float(noise / streaks)


if __name__ == "__main__":
    ratios = {size: noise_over_streaks(size) for size in (512, 128, 96, 32)}
    print("| size | noise / streaks at 1e5 | I0 for the ratio of 512 |\n|--:|--:|--:|")
    for size, ratio in ratios.items():
        print(f"| {size} | {ratio:.2f} | {I0 * (ratio / ratios[512]) ** 2:.0f} |")
