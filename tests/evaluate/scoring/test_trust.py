"""What an entry's file may vouch for, and what counts as a patient."""

import resource
import shutil

import h5py
import numpy as np
import psutil
import pytest
from support import save_scans

import ctkit
from ctkit.errors import CtkitError
from ctkit.evaluate.boards.copies import originals
from ctkit.files.hashes import group_hash
from ctkit.files.hdf5 import write_texts
from ctkit.files.pseudonyms import patient_group


@pytest.fixture
def run(study):
    ctkit.reconstruct(study.scans, path := study.folder / "mine.h5", solver="sirt", steps=3)
    return path


def credentials(study, path):
    row = ctkit.score(path, scans=study.scans, residual=False)[0]
    return row["solver"], row["verified"], row["method"], row["params"], row["seconds"] is None


def one_pixel(file):
    file["image"][3, 12, 12] += 1e-4


def faster(file):
    file["per_case/seconds"][:] = 0


def as_in_the_first_release(file):
    del file.attrs["run_hash"]


@pytest.mark.parametrize(
    "edit",
    [
        one_pixel,
        faster,
        as_in_the_first_release,
        lambda file: file.attrs.update(parameter_count=7),
        lambda file: file.attrs.update(solver="other"),
    ],
)
def test_an_edited_reconstruction_is_an_outside_entry(study, run, edit, caplog):
    with h5py.File(run, "r+") as file:
        edit(file)
    assert credentials(study, run) == ("mine", False, "", None, True)
    assert "was changed after" in caplog.text


def test_an_edit_is_told_once_though_its_file_is_opened_again(study, run, caplog):
    others = [shutil.copy(run, study.folder / f"{index}.h5") for index in range(8)]
    with h5py.File(run, "r+") as file:
        one_pixel(file)
    ctkit.score([run, *others], scans=study.scans, accept="copies")
    assert caplog.text.count("was changed after") == 1


def test_a_note_or_a_repacking_is_no_edit(study, run):
    before = credentials(study, run)
    with h5py.File(run, "r+") as file:
        file.attrs["note"], images = "for the paper", file.pop("image")[()]
        file.create_dataset("image", data=images.astype("f8"), compression="gzip")
    assert credentials(study, run) == before == ("sirt", True, "sirt", 0, False)


def test_merge_does_not_launder_an_edit(study):
    paths = [study.folder / f"{index}.h5" for index in (1, 2)]
    for index, path in enumerate(paths, 1):
        ctkit.reconstruct(study.scans, path, solver="fbp", shard=f"{index}/2")
    with h5py.File(paths[1], "r+") as file:
        file["image"][0] = study.truth[3]
    with pytest.raises(CtkitError, match="was changed after"):
        ctkit.merge(paths, study.folder / "all.h5")


def test_what_a_model_saw_survives_an_edit_and_an_import(study, run):
    with h5py.File(run, "r+") as file:
        write_texts(file, "trained_on", [group_hash("b")])
    ctkit.import_data(run, again := study.folder / "again.h5")
    for path in (run, again):
        rows = ctkit.score(path, scans=study.scans, residual=False)
        assert [row["case"] for row in rows if row["seen"]] == ["b1", "b2"]


@pytest.mark.parametrize("groups", [("P1", patient_group("P1")), (patient_group("P1"), "P1")])
def test_a_stated_name_is_the_patient_of_that_id(study, groups):
    first, second = (
        save_scans(
            study.folder / f"{at}.h5",
            study.geometry,
            study.sinograms[[at]],
            study.truth[[at]],
            [f"slice{at}"],
            [group],
        )
        for at, group in enumerate(groups)
    )
    model = study.folder / "model.h5"
    ctkit.train(first, model, val=first, accept="overlap", solver="wu-2015-trainable", steps=1)
    ctkit.reconstruct(second, images := study.folder / "images.h5", model=model)
    assert ctkit.score(images, scans=second)[0]["seen"]


def test_copies_count_once_within_a_file_and_across_files(study):
    def scored(stem, keep):
        ids = [f"{stem}{index}" for index in range(len(keep))]
        scans = save_scans(
            study.folder / stem, study.geometry, study.sinograms[keep], study.truth[keep], ids
        )
        entry = study.folder / "e.npy"
        np.save(entry, study.noisy(0.001)[keep])
        ctkit.score(entry, path := study.folder / f"{stem}.h5", scans=scans, residual=False)
        return path

    assert ctkit.rank(first := scored("p", [0, 1, 0, 2, 1]))[0]["n"] == 3
    assert ctkit.rank([first, scored("q", [2, 3])])[0]["n"] == 4


def test_patients_do_not_merge_for_one_empty_slice():
    pairs = [
        (group, truth)
        for group, own in {"a": "0ab", "b": "0cd", "c": "cd"}.items()
        for truth in own
    ]
    assert originals(pairs) == {"c": "b"}


def test_a_board_takes_more_files_than_may_be_open(study, run):
    ctkit.score(run, one := study.folder / "scores.h5", scans=study.scans, residual=False)
    files = [shutil.copy(one, study.folder / f"{index}.h5") for index in range(40)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (psutil.Process().num_fds() + 20, limits[1]))
    try:
        assert ctkit.rank(files, study.folder / "board.h5") == ctkit.rank(one)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
