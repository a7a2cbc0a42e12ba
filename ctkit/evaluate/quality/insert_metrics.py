"""The metrics of one insert, or of noise alone. Each is given only if the images support it."""

import math
from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import NDArray

from ctkit.evaluate.quality.noise import Spectrum, noise_sd, radial_spectrum
from ctkit.evaluate.quality.observers import (
    Hotelling,
    auc,
    channel_outputs,
    non_prewhitening,
    rod_spectrum,
)
from ctkit.evaluate.quality.repeats import Patches
from ctkit.evaluate.quality.resolution import (
    Transfer,
    movement,
    refined_centre,
    shown_radius,
    transfer_function,
)
from ctkit.files.quality import CURVES, NO_INSERT, OBSERVER, POINTS, QUALITY_COLUMNS
from ctkit.files.tables import Row

LEAST_FOR_A_SPECTRUM, LEAST_FOR_AN_OBSERVER = 5, 20
_LEAST_CNR = 15  # over all images together, as AAPM TG-233 asks of an edge
_SURE_HU, _SURE_SHARE = 1, 0.5  # the standard error up to which a contrast is given
_NO_NOISE_HU = 1e-3
_LEAST_RADIUS = 3  # pixels
_LEAST_PERIODS = 0.56  # in the radius, at TTF50. With fewer, the edge seems sharper than it is.
_EDGE_PIXELS, _EDGE_SHARE = 1, 0.06  # by which the edge may miss the radius
_MOST_MOVEMENT = 0.2  # pixels, as an SD: less hardly blurs the mean image
_LEAST_BLUR = 0.29  # pixels: that of a pixel itself
_OF_THE_CHO = ("d_cho", "d_cho_low", "d_cho_high", "auc")
_EDGE = ("ttf50", "ttf10")


class QualityMetrics:
    """`row` has None for what cannot be given, and `needs` says what that would take."""

    def __init__(self, pixel_mm: float) -> None:
        self._pixel_mm = pixel_mm
        self.needs: dict[tuple[str, ...], tuple[str, int]] = {}
        """The reason, and the number of images that would do, or 0."""
        self.row: Row = dict.fromkeys(QUALITY_COLUMNS) | dict.fromkeys(
            CURVES, np.full(POINTS, np.nan)
        )
        self.row["frequency"] = np.linspace(0, 0.5 / pixel_mm, POINTS)

    def _lacks(self, names: tuple[str, ...], reason: str, images: float = 0) -> None:
        self.needs[names] = reason, math.ceil(images)

    def _noise(self, squares: NDArray, dependent: tuple[str, ...] = ()) -> Spectrum | None:
        """`dependent` are the other metrics that need the spectrum."""
        count, spectral = len(squares), ("nps_mean", "nps_peak", *dependent)
        if count < 2 or (noise := noise_sd(squares)) <= _NO_NOISE_HU:
            reason = "the images do not differ" if count > 1 else "there are no repeats"
            self._lacks(("noise_hu", *spectral), f"{reason}: see 'ctkit simulate-noise --repeats'")
            return None
        self.row["noise_hu"] = noise
        if count < LEAST_FOR_A_SPECTRUM:
            self._lacks(spectral, "there are too few images", LEAST_FOR_AN_OBSERVER)
            return None
        spectrum = radial_spectrum(squares, self._pixel_mm)
        self.row |= {"nps_mean": spectrum.mean, "nps": spectrum.at(self.row["frequency"])}
        if count < LEAST_FOR_AN_OBSERVER:
            self._lacks(("nps_peak",), "there are too few images", LEAST_FOR_AN_OBSERVER)
        elif spectrum.peak < spectrum.frequency[1]:  # below the first ring, nothing is measured
            self._lacks(("nps_peak",), "the square of noise is too small to show so low a peak")
        else:
            self.row["nps_peak"] = spectrum.peak
        return spectrum


class NoiseMetrics(QualityMetrics):
    """The metrics of an object without inserts."""

    def __init__(self, squares: NDArray, pixel_mm: float) -> None:
        super().__init__(pixel_mm)
        level = float(squares.mean(dtype=np.float64))
        self.row |= {"insert": NO_INSERT, "background_hu": level, "images": len(squares)}
        self._noise(squares)


class InsertMetrics(QualityMetrics):
    def __init__(self, patches: Patches) -> None:
        super().__init__(patches.pixel_mm)
        self._patches, self._counts = patches, (len(patches.present), len(patches.absent))
        around = patches.absent if len(patches.absent) else patches.present
        self.row |= patches.insert._asdict() | {
            "background_hu": float(around[:, patches.ring].mean(dtype=np.float64)),
            "images": len(patches.present),
        }
        spectrum = self._noise(patches.noise, ("d_npwe", *_OF_THE_CHO))
        if not (patches.is_uniform or len(patches.absent)):
            self._lacks(
                ("measured_hu", *_EDGE, "d_npwe", *_OF_THE_CHO), "in anatomy, they need --absent"
            )
            return
        is_sure, transfer = self._contrast(), self._resolution()
        if spectrum:
            self._hotelling()
            self._non_prewhitening(spectrum, transfer, is_sure)
        elif len(patches.present) >= LEAST_FOR_AN_OBSERVER and self._is_erased:
            # A solver that leaves neither noise nor rod must not escape the board.
            self._hotelling()
            self.row["d_npwe"] = 0.0

    @property
    def _is_erased(self) -> bool:
        return abs(self._patches.contrast) <= _NO_NOISE_HU

    @property
    def chance_error(self) -> float:
        """The standard error that noise in the mean images gives a d′ near 0."""
        return math.sqrt(sum(1 / count for count in self._counts if count))

    def _contrast(self) -> bool:
        """Give `measured_hu` if its error is small enough, and say whether it was.

        The limit hardly depends on the measured value, or only lucky draws would be given.
        """
        patches = self._patches
        wanted = max(
            _SURE_HU, _SURE_SHARE * abs(patches.insert.contrast_hu), abs(patches.contrast) / 10
        )
        if patches.contrast_error > wanted:
            self._lacks(
                ("measured_hu", "d_npwe"),
                "the contrast is lost in noise",
                self._counts[0] * (patches.contrast_error / wanted) ** 2,
            )
            return False
        self.row["measured_hu"] = patches.contrast
        return True

    def _resolution(self) -> Transfer | None:
        patches, contrast = self._patches, abs(self._patches.contrast)
        if patches.radius < _LEAST_RADIUS:
            self._lacks(_EDGE, f"they need a rod at least {2 * _LEAST_RADIUS} pixels across")
            return None
        noise = patches.signal[patches.ring].std()
        if len(patches.noise) >= LEAST_FOR_A_SPECTRUM:
            noise = (self.row["noise_hu"] or 0) * self.chance_error
        nominal = abs(patches.insert.contrast_hu) or contrast
        if min(contrast, nominal) <= _LEAST_CNR * noise:
            # Until it stands out, the contrast that was found is itself mostly noise.
            likely = min(contrast, nominal) if contrast > 3 * noise else nominal
            needed = self._counts[0] * (_LEAST_CNR * noise / max(likely, 1e-3)) ** 2
            self._lacks(
                _EDGE, f"the contrast-to-noise ratio of all images is below {_LEAST_CNR}", needed
            )
            return None
        images = self._edge_images()
        centres = [
            refined_centre(image * ~patches.others, patches.centre, patches.radius)
            for image in images
        ]
        if not np.abs(np.subtract(centres, patches.centre)).max() < patches.radius / 2:
            self._lacks(_EDGE, "the rod is not where it is said to be")
            return None
        distance = np.where(patches.others, np.nan, [patches.distances(at) for at in centres])
        shown = shown_radius(images / patches.contrast, distance, patches.radius)
        if abs(shown - patches.radius) > max(_EDGE_PIXELS, _EDGE_SHARE * patches.radius):
            self._lacks(_EDGE, "the rod does not show its diameter")
            return None
        transfer = transfer_function(images, distance, patches.radius)
        half, tenth = transfer.falls_to(0.5), transfer.falls_to(0.1)
        if half is not None and half * patches.radius < _LEAST_PERIODS:
            self._lacks(_EDGE, "they need a rod that is wider beside the blur")
            return None
        for name, frequency in zip(_EDGE, (half, tenth), strict=True):
            self.row[name] = None if frequency is None else frequency / patches.pixel_mm
        if tenth is None:
            lacking = _EDGE if half is None else ("ttf10",)
            self._lacks(lacking, "the edge is sharper than the pixels can show")
        self.row["ttf"] = transfer.at(self.row["frequency"] * patches.pixel_mm)
        return transfer

    def _edge_images(self) -> NDArray:
        """The mean image, or each by itself if the phantom was tilted or moved between them."""
        patches = self._patches
        is_near = ~patches.beyond & ~patches.others
        if not patches.may_move or movement(patches.present, is_near) < _MOST_MOVEMENT:
            return patches.signal[None]
        return patches.present - patches.present[:, patches.ring].mean(axis=1)[:, None, None]

    def _hotelling(self) -> None:
        patches = self._patches
        if not len(patches.absent):
            return self._lacks(_OF_THE_CHO, "they need images without the inserts: see --absent")
        if math.ceil(min(self._counts) / patches.stride) < LEAST_FOR_AN_OBSERVER:
            few = "images" if patches.stride == 1 else "slices that share no noise"
            enough = LEAST_FOR_AN_OBSERVER * patches.stride
            return self._lacks(_OF_THE_CHO, f"there are too few {few}", enough)
        observer = hotelling_of(patches)
        if not observer.channels:
            if not self._is_erased:
                return self._lacks(_OF_THE_CHO, "the images do not differ around the insert")
            observer = Hotelling(0.0, observer.present, observer.absent)
        self.row |= dict(zip(OBSERVER, observer, strict=True))
        low, high = observer.interval()
        # If even a d′ of 0 is too high for the data, the exact interval is empty, and too sure.
        self.row |= {"d_cho_low": low, "d_cho_high": high or math.sqrt(2 * observer.square_error)}
        if low > 0:
            self.row |= {"d_cho": observer.unbiased, "auc": auc(observer.unbiased)}
        else:
            # With a noncentrality of 16, five channels show a signal four times in five.
            likely = max(observer.unbiased, self.row["d_cho_high"] / 2)
            needed = max(2 * 16 / likely**2, 2 * min(self._counts))
            self._lacks(("d_cho", "auc"), "the interval of d′ reaches 0", needed)

    def _non_prewhitening(self, noise: Spectrum, transfer: Transfer | None, is_sure: bool) -> None:
        patches = self._patches
        if len(patches.noise) < LEAST_FOR_AN_OBSERVER and transfer is None:
            self._lacks(("d_npwe",), "there are too few images", LEAST_FOR_AN_OBSERVER)
        elif is_sure:
            contrast, passed = (
                (self.row["measured_hu"], transfer.at) if transfer else self._blurred_rod()
            )
            diameter = patches.insert.diameter_mm
            self.row["d_npwe"] = non_prewhitening(
                lambda f: contrast * rod_spectrum(f, diameter) * passed(f * patches.pixel_mm), noise
            )

    def _blurred_rod(self) -> tuple[float, Callable[[NDArray], NDArray]]:
        """For an edge too faint to measure: the Gaussian blur and contrast that fit best."""
        radius, distance = self._patches.radius, self._patches.distances()
        near = (distance <= 2 * radius + 4) & ~self._patches.others
        widths = np.geomspace(_LEAST_BLUR, max(radius, 2), 24)[:, None]
        shapes = scipy.special.chndtr((radius / widths) ** 2, 2, (distance[near] / widths) ** 2)
        shapes -= shapes.mean(axis=1, keepdims=True)
        products, norms = shapes @ self._patches.signal[near], np.square(shapes).sum(axis=1)
        best = int((products**2 / norms).argmax())
        contrast = max(
            0.0, products[best] / norms[best] * np.sign(self._patches.insert.contrast_hu or 1)
        )
        return contrast, lambda f: np.exp(-2 * (np.pi * widths[best, 0] * f) ** 2)


def hotelling_of(patches: Patches) -> Hotelling:
    half, (row, column) = patches.observed // 2, patches.centre.round().astype(int)
    box = np.s_[max(row - half, 0) : row + half + 1, max(column - half, 0) : column + half + 1]
    own = ~patches.others[box]  # a neighbour would show through the region's mean
    outputs = [
        channel_outputs(
            images[:: patches.stride, *box][:, own],
            patches.distances()[box][own],
            2 * patches.radius,
        )
        for images in (patches.present, patches.absent)
    ]
    return Hotelling.of(*outputs)
