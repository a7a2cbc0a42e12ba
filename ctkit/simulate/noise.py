"""`simulate-noise`: photon noise and electronic noise, and the record of the dose."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ctkit.caveats import Accept, Check, checked, refuse, warn
from ctkit.checks.values import BEYOND_DETECTION
from ctkit.errors import CtkitError, UsageError
from ctkit.files.case_loop import case_loop, in_batches, map_cases
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.corrections import is_linearised
from ctkit.files.history import Step
from ctkit.files.per_case import INCIDENT_PHOTONS, LESION_MASK, NOISE_CORRELATION, REPEAT_OF
from ctkit.files.scan_folders import also_for_folders
from ctkit.files.streams import Location
from ctkit.geometry import checked_count
from ctkit.helical.ray_noise import correlated_normal
from ctkit.limits import MOST_CASES, within
from ctkit.seeds import random_for
from ctkit.simulate.strengths import Quantity, Strength, earlier_passes, recorded

log = logging.getLogger(__name__)

MOST_PHOTONS = 1e18  # counts are drawn as 64-bit integers
NOISE = {
    quantity.name: quantity
    for quantity in (
        Quantity("i0", 1, MOST_PHOTONS, logarithmic=True),
        Quantity("dose_fraction", 1e-6, 1, logarithmic=True),
        Quantity("electronic_noise", 0, 1e9),
    )
}


_OPAQUE = (
    f"its line integrals exceed {BEYOND_DETECTION}, which no photon gets through. Check that the "
    "images were imported in their own --units."
)


def has_noise(scans: Scans) -> bool:
    return bool({"i0", INCIDENT_PHOTONS} & {*scans.per_case_names})


@also_for_folders
@checked
def simulate_noise(
    scans: Location,
    output: Location,
    *,
    i0: Strength | None = None,
    dose_fraction: Strength | None = None,
    electronic_noise: Strength | None = None,
    repeats: int | None = None,
    seed: int = 0,
    shard: str | None = None,
    accept: Accept = (),
) -> None:
    """Write the scans as `i0` incident photons a ray would measure them. The truth stays clean.

    Scans that have noise already are cut to `dose_fraction` of their dose instead. That spares
    held-out views, which are the better reference at their full dose. `electronic_noise` is the
    detector's standard deviation, in photons. With `repeats`, each case is scanned so many times.
    """
    if (i0 is None) == (dose_fraction is None):
        raise UsageError("give either --i0, for clean scans, or --dose-fraction, for noisy ones.")
    given = {"i0": i0, "dose_fraction": dose_fraction, "electronic_noise": electronic_noise}
    with case_loop("scans", output, shard) as loop:
        source = loop.open(Scans, scans, whole=repeats is not None)
        if repeats is not None:
            source.check_if_foreign()
        # A second pass with the same seed must not repeat the first one's draws.
        passes = earlier_passes(source, "simulate-noise")
        strengths = {
            name: NOISE[name].for_cases(strength, source, seed, passes)
            for name, strength in given.items()
            if strength is not None
        }
        _check_earlier_noise(source, lowering=i0 is None)
        if dose_fraction and electronic_noise and NOISE_CORRELATION in source.per_case_names:
            warn(
                Check.SIMULATION,
                source.name,
                "each ray is the mean of several detector elements, and --electronic-noise applies "
                "to their sum. For m elements, give √m times the noise of one.",
            )
        floored: list[int] = []

        def add_noise(batch: ScanBatch, indices: Sequence[int]) -> ScanBatch:
            if np.median(batch.sinogram.max(axis=(1, 2))) > BEYOND_DETECTION:
                refuse(Check.VALUES, source.name, _OPAQUE, source.history)
            # A slice keeps its id when it gets lesions, and must not get the same noise too.
            kind = "noise with lesions" if repeats and LESION_MASK in batch.per_case else "noise"
            randoms = [random_for(seed, kind, passes, case) for case in batch.case_id]
            drawn = {name: values[list(indices)] for name, values in strengths.items()}
            (_lower_dose if i0 is None else _count_photons)(batch, randoms, **drawn)
            floored.extend(batch.per_case["floored_rays"].tolist())
            return batch

        step = Step("simulate-noise", [source], recorded(**given), seed)
        if repeats is None:
            noisy = map_cases(source, add_noise)
        else:
            step.settings["repeats"] = repeats = _checked_repeats(source, repeats, i0)
            places = loop.choose(len(source) * repeats)
            noisy = (add_noise(*_repeated(source, some, repeats)) for some in in_batches(places))
        loop.write(step, noisy, geometry=source.geometry, window=source.window)
        dark, rays = sum(floored), len(floored) * source.geometry.views * source.geometry.bins
        log.info(f"{dark} of {rays} rays ({dark / rays:.3%}) saw no photon and were floored at 1.")


def _checked_repeats(source: Scans, repeats: int, i0: Strength | None) -> int:
    if i0 is None or has_noise(source):
        raise UsageError(
            f"--repeats needs --i0 and scans without noise, or the repeats of {source.name} would "
            "share some of theirs."
        )
    within("the number of cases", len(source) * checked_count("--repeats", repeats), MOST_CASES)
    return int(repeats)


def _repeated(source: Scans, places: range, repeats: int) -> tuple[ScanBatch, list[int]]:
    """Those places of the output, and the case that each is a scan of."""
    batch = source.read(indices := [place // repeats for place in places])
    batch.per_case[REPEAT_OF] = np.array(batch.case_id, object)
    pairs = zip(batch.case_id, places, strict=True)
    batch.case_id = [f"{case}-r{place % repeats + 1:04d}" for case, place in pairs]
    return batch, indices


def _check_earlier_noise(source: Scans, lowering: bool) -> None:
    if is_linearised(source):
        cause = (
            "its beam hardening was corrected, so its values no longer give the photons' counts. "
            "Add the noise before 'ctkit correct'."
        )
        refuse(Check.SIMULATION, source.name, cause, source.history)
    if lowering and not has_noise(source):
        raise CtkitError(
            f"{source.name} does not say how many photons it was measured with, which "
            f"--dose-fraction needs: it has neither /per_case/{INCIDENT_PHOTONS} nor i0. Use --i0."
        )
    if not lowering and has_noise(source):
        kind = "simulated" if "i0" in source.per_case_names else "measured"
        warn(
            Check.SIMULATION,
            source.name,
            f"it has {kind} noise already; the new noise adds to it. --dose-fraction allows for "
            "what is there.",
        )


def _count_photons(
    batch: ScanBatch,
    randoms: list[np.random.Generator],
    i0: NDArray,
    electronic_noise: NDArray | None = None,
) -> None:
    known, floored = batch.per_case, np.zeros(len(batch), np.int64)
    sigma = np.zeros(len(batch)) if electronic_noise is None else electronic_noise
    for case, random in enumerate(randoms):
        batch.sinogram[case], floored[case] = with_photon_noise(
            batch.sinogram[case], i0[case], random, sigma[case]
        )
        if batch.held_out is not None:  # drawn last, so that they change nothing for the others
            batch.held_out[case], _ = with_photon_noise(
                batch.held_out[case], i0[case], random, sigma[case]
            )
    # Variances add, so two doses combine like parallel resistors.
    dose = 1 / (1 / known["i0"] + 1 / i0) if "i0" in known else i0
    if "electronic_noise" in known:
        earlier = known["electronic_noise"] / known.get("i0", i0)
        known["electronic_noise"] = dose * np.hypot(earlier, sigma / i0)
    elif electronic_noise is not None:
        known["electronic_noise"] = sigma * (dose / i0)
    if INCIDENT_PHOTONS in known:
        photons = _incident_photons(batch)
        combined = (1 / (1 / photons + 1 / i0[:, None, None])).astype(np.float32)
        known[INCIDENT_PHOTONS] = combined.reshape(known[INCIDENT_PHOTONS].shape)
        if (correlation := _correlation(batch)) is not None:  # the new noise has none
            correlation *= (combined / photons).mean(axis=1, keepdims=True)
    known.pop("dose_fraction", None)
    known |= {"i0": dose, "floored_rays": floored}


def _lower_dose(
    batch: ScanBatch,
    randoms: list[np.random.Generator],
    dose_fraction: NDArray,
    electronic_noise: NDArray | None = None,
) -> None:
    known, floored = batch.per_case, np.zeros(len(batch), np.int64)
    if electronic_noise is not None:
        if "i0" in known and INCIDENT_PHOTONS not in known:
            raise CtkitError(
                "its noise is simulated, so --dose-fraction keeps the electronic noise of that "
                "simulation. To choose another, simulate again with --i0 and --electronic-noise."
            )
        known["electronic_noise"] = electronic_noise
    sigma = known.get("electronic_noise", np.zeros(len(batch)))
    photons = _incident_photons(batch) if INCIDENT_PHOTONS in known else known["i0"]
    correlation, (_, views, bins) = _correlation(batch), batch.sinogram.shape
    for case, random in enumerate(randoms):
        if correlation is None:
            normal = random.standard_normal((views, bins))
        else:
            normal = correlated_normal(correlation[case], views, random)
        batch.sinogram[case], floored[case] = at_lower_dose(
            batch.sinogram[case], photons[case], dose_fraction[case], normal, sigma[case]
        )
    if INCIDENT_PHOTONS in known:
        lowered = (photons * dose_fraction[:, None, None]).astype(np.float32)
        known[INCIDENT_PHOTONS] = lowered.reshape(known[INCIDENT_PHOTONS].shape)
    if "i0" in known:
        known["i0"] = known["i0"] * dose_fraction
    known["dose_fraction"] = known.get("dose_fraction", 1) * dose_fraction
    known["floored_rays"] = floored


def _correlation(batch: ScanBatch) -> NDArray | None:
    """It describes measured noise, so it counts only beside the incident photons."""
    if not batch.per_case.keys() >= {INCIDENT_PHOTONS, NOISE_CORRELATION}:
        return None
    values, shape = batch.per_case[NOISE_CORRELATION], (4, batch.sinogram.shape[2])
    if values.shape[1:] != shape or values.dtype.kind != "f" or not (np.abs(values) <= 1).all():
        raise CtkitError(
            f"/per_case/{NOISE_CORRELATION} must hold {shape[0]} x {shape[1]} numbers a case, from "
            "-1 to 1. Make the file again."
        )
    return values


def _incident_photons(batch: ScanBatch) -> NDArray:
    """As (case, view or 1, bin)."""
    photons, (_, views, bins) = batch.per_case[INCIDENT_PHOTONS], batch.sinogram.shape
    if photons.shape[1:] not in ((bins,), (views, bins)) or photons.dtype.kind not in "fiu":
        raise CtkitError(
            f"/per_case/{INCIDENT_PHOTONS} must hold {bins} or {views} x {bins} numbers a case, "
            f"but has the shape {photons.shape[1:]}. Make the file again."
        )
    photons = photons.reshape(len(batch), -1, bins).astype(np.float64)
    if not (good := (np.isfinite(photons) & (photons > 0)).all(axis=(1, 2))).all():
        raise CtkitError(
            f"/per_case/{INCIDENT_PHOTONS} of case {batch.case_id[int(good.argmin())]} is not "
            "above 0 for every ray. Mend or remove it, and use --i0 if the counts are unknown."
        )
    return photons


def with_photon_noise(
    sinogram: NDArray, i0: float, random: np.random.Generator, electronic: float = 0
) -> tuple[NDArray, int]:
    """N ~ Poisson(I0 exp(-p)) + Normal(0, σ²), p' = -log(max(N, 1) / I0); and how many N < 1."""
    if np.log(i0) - sinogram.min() > np.log(MOST_PHOTONS):
        raise CtkitError(
            f"a ray would count more than {MOST_PHOTONS:g} photons. Lower --i0, or check that "
            "the sinogram holds line integrals."
        )
    counts: NDArray = random.poisson(i0 * np.exp(-sinogram.astype(np.float64)))
    if electronic:
        counts = counts + random.normal(0, electronic, counts.shape)
    return -np.log(np.maximum(counts, 1) / i0), int(np.count_nonzero(counts < 1))


def at_lower_dose(
    sinogram: NDArray,
    i0: NDArray,
    fraction: float,
    normal: NDArray,
    electronic: float = 0,
) -> tuple[NDArray, int]:
    """A noisy scan at a fraction of its dose; and how many rays fell below one photon.

    A ray that counts N has the variance 1/N + σ²/N². What it lacks of the variance at the lower
    count is added (Yu et al., J. Comput. Assist. Tomogr. 36(4), 2012), with the draws `normal`.
    """
    if fraction == 1:
        return sinogram, 0
    counts = np.maximum(i0 * np.exp(-sinogram.astype(np.float64)), 1)
    variance = (1 / fraction - 1) / counts + (1 / fraction**2 - 1) * (electronic / counts) ** 2
    noisy = sinogram + np.sqrt(variance) * normal
    one_photon = np.log(np.maximum(fraction * i0, 1))
    return np.minimum(noisy, one_photon), int(np.count_nonzero(noisy > one_photon))
