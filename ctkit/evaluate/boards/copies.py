"""Patients that are copies of one another, which would make every test too sure."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from ctkit.errors import some

_MOST_RIVALS = 8  # groups compared for each image, since all may share an empty slice


def originals(truths: Iterable[tuple[str, str]]) -> dict[str, str]:
    """For each copy, the patient that it counts as. `truths` are pairs of a group and a hash.

    Two groups are one if most images of the smaller are in the other too. So two patients do not
    merge for sharing an empty slice.
    """
    images, holders = defaultdict(set), defaultdict[str, list[str]](list)
    for group, truth in truths:
        images[group].add(truth)
    found: dict[str, str] = {}
    for group in sorted(images, key=lambda group: (-len(images[group]), group)):
        shared = Counter(
            other for truth in images[group] for other in holders[truth][:_MOST_RIVALS]
        )
        if 2 * max(shared.values(), default=0) > len(images[group]):
            found[group] = shared.most_common(1)[0][0]
        else:
            for truth in images[group]:
                holders[truth].append(group)
    return found


def copies_in_words(found: dict[str, str]) -> str:
    pairs = some([f"{copy} = {original}" for copy, original in found.items()], 3)
    return f"these cases or patients have the same truth as others, and count as one: {pairs}."
