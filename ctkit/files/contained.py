"""Refusing HDF5 files that lead out of themselves, as a stranger's might to the hidden truth."""

import h5py

from ctkit.errors import CtkitError

MOST_OBJECTS = 1_000_000


def check_self_contained(h5: h5py.File, name: str, *, inner_links: bool = False) -> None:
    """Refuse links, external storage and virtual data sets, without following any of them.

    `inner_links` allows soft links. They can leave the file only by way of an external link.
    """
    links: list[tuple[bytes, int]] = []

    def collect(path: bytes, link: h5py.h5l.LinkInfo) -> bool | None:
        links.append((path, link.type))
        return len(links) > MOST_OBJECTS or None  # anything but None stops the visit

    h5.id.links.visit(collect, info=True)
    if len(links) > MOST_OBJECTS:
        raise CtkitError(f"{name} holds over {MOST_OBJECTS:,} objects. Save the arrays alone.")
    for path, kind in links:
        if kind == h5py.h5l.TYPE_HARD:
            fault = _storage_fault(h5py.h5o.open(h5.id, path))
        else:
            fault = None if inner_links and kind == h5py.h5l.TYPE_SOFT else "is a link"
        if fault:
            raise CtkitError(
                f"{name}: /{path.decode(errors='replace')} {fault}, which could lead to another "
                "file and is never followed. Save the values themselves in the file."
            )


def _storage_fault(item: object) -> str | None:
    if not isinstance(item, h5py.h5d.DatasetID):
        return None
    storage = item.get_create_plist()
    if storage.get_layout() == h5py.h5d.VIRTUAL:
        return "is a virtual data set"
    return "has external storage" if storage.get_external_count() else None
