"""Scans for entrants: the measurements, and nothing from which the truth could be made again."""

import re
from collections import Counter
from collections.abc import Sequence

from ctkit.caveats import Check, refuse
from ctkit.files.cases import ScanBatch, Scans
from ctkit.files.hashes import measurement_hash
from ctkit.files.history import UnrecordedStep, recorded_settings
from ctkit.files.secret_seeds import is_secret
from ctkit.files.streams import Location
from ctkit.files.writers import write_scans
from ctkit.progress import progress

_ALWAYS_THE_SAME = ("shepp-logan", "low-contrast", "inserts")
# An id tells of phantoms that lost their history in another format.
_PHANTOM_ID = re.compile(r"(?:breast|discs|ellipses|torso)\d+-s(\d{1,10})-\d{5}")


def blind_ids(case_ids: Sequence[str], hashes: Sequence[str]) -> dict[str, int]:
    """The blind id of each case of one file, with its index there, in the blind file's order.

    Ids and order follow from the measurements, which the entrant has anyway. So they tell nothing,
    and the organiser finds them again without a key. Entries rely on them: they must never change.
    """
    found, copies = {}, Counter[str]()
    for index in sorted(range(len(hashes)), key=lambda index: (hashes[index], case_ids[index])):
        label = f"scan-{hashes[index][:12]}"
        copies[label] += 1
        found[label if copies[label] == 1 else f"{label}-{copies[label]:06d}"] = index
    return found


def write_blind(scans: Location, output: Location) -> None:
    """Keep sinograms, geometry and window. Truth, ids, order, patients and history stay behind."""
    with Scans(scans) as source:
        _refuse_guessable(source)
        source.check_if_foreign()
        # Even this one step would tell: its command line and its input's hash confirm a guess.
        step, geometry = UnrecordedStep("export", [source]), source.geometry
        with (
            write_scans(output, step, geometry=geometry, window=source.window) as out,
            progress("blind", 2 * len(source), unit="step") as bar,
        ):
            hashes = []
            for indices in source.index_batches():
                hashes += [measurement_hash(each, geometry) for each in source.sinograms(indices)]
                bar.update(len(indices))
            order = list(blind_ids(source.case_ids, hashes).items())
            for places in source.index_batches():
                ids = [order[place][0] for place in places]
                sinograms = source.sinograms([order[place][1] for place in places])
                out.append(ScanBatch(case_id=ids, group_id=ids, sinogram=sinograms))
                bar.update(len(ids))


def _refuse_guessable(source: Scans) -> None:
    steps = recorded_settings([source])
    made = [*steps["phantom"], *steps["study design"]]
    seeds = [step["seed"] for step in made if isinstance(step["seed"], int)]
    seeds += [int(found[1]) for found in map(_PHANTOM_ID.match, source.case_ids) if found]
    if fixed := [step["kind"] for step in made if step.get("kind") in _ALWAYS_THE_SAME]:
        cause = f"the phantom {fixed[0]} is the same for everyone. For a contest, choose another."
    elif weak := [seed for seed in seeds if not is_secret(seed)]:
        cause = (
            f"its phantoms have the seed {weak[0]}, which an entrant could find by trying, and so "
            "make the truth again. For a contest, make the test set on its own, from a secret "
            "--seed of 15 random digits."
        )
    else:
        return
    refuse(Check.GUESSABLE_SEED, source.name, cause, source.history)
