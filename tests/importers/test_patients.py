"""Who is one patient, in `import` and in `score --truth` alike."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from outside_files import dicom, nifti
from pydicom import uid

import ctkit
from ctkit.caveats import RefusalError, caveats_in
from ctkit.errors import CtkitError, UsageError
from ctkit.files.cases import Images
from ctkit.importers.identity import Identity

DISC = np.hypot(*(np.indices((16, 16)) - 7.5)) < 6
PEOPLE = ["L067", "L096", "L109"]
DOSES = {"full": "FD", "quarter": "QD"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def body(person, seed):
    """In HU. Its middle tells whose it is."""
    image = np.where(DISC, np.random.default_rng(seed).normal(0, 50, DISC.shape), -1000).round()
    image[7, 7] = 100 * PEOPLE.index(person)
    return image


def write(path, name=None, patient="Anonymous", doses=DOSES, **tags):
    """Two slices of each person and dose. With a `name` they are DICOM, a study for each dose."""
    every = [(person, dose, z) for person in PEOPLE for dose in doses for z in (1, 2)]
    for seed, (person, dose, z) in enumerate(every):
        words = {"p": person, "n": PEOPLE.index(person), "dose": dose, "D": DOSES[dose], "z": z}
        (file := Path("data", path.format(**words))).parent.mkdir(parents=True, exist_ok=True)
        if name is None:
            np.save(file, body(person, seed))
            continue
        study = uid.generate_uid(entropy_srcs=[person, dose])
        own = {"StudyInstanceUID": study, "SeriesInstanceUID": f"{study[:50]}1"}
        own |= {"PatientName": name.format(**words), "PatientBirthDate": "", "SOPInstanceUID": "1"}
        dicom(file, (body(person, seed) + 1024).astype("i2"), z, patient, **own | tags)


def imported(paths="data", **flags):
    """The people in each group, and the checks that left a caveat."""
    ctkit.import_data(paths, "out.h5", **flags)
    with Images("out.h5") as file:
        groups = {}
        for group, image in zip(file.group_ids, file.images(range(len(file))), strict=True):
            groups.setdefault(group, set()).add(PEOPLE[round((image[7, 7] / 0.02 - 1) * 10)])
        checks = [each.check for each in caveats_in(file.history)]
    return sorted("+".join(sorted(own)) for own in groups.values()), checks


@pytest.mark.parametrize(
    ("path", "name"),
    [
        ("{p}/{dose}_1mm/{z}.IMA", "{p}_{D}_1_1"),
        ("1mm B30/{dose}_1mm/{p}/{dose}_1mm/{z}.IMA", "{p}_{D}_1_1"),
        ("{p}_{D}_3_SHARP_1.CT.0001.000{z}.IMA", ""),
        ("{dose}{n}{z}", "{p}_{D}_3_1"),
        ("download/{dose}/P{n}/{z}.dcm", "Anonymous"),
        ("P{n}_{dose}/DICOM/{z}.dcm", ""),
        ("P{n}/study{n}{D}/{z}.dcm", "P{n}_{D}x"),
        ("{n}{D}/{z}.dcm", "Doe^{p}"),
        ("scan{n}{D}/{z}.dcm", "Anonymous"),
        ("{p}/series{D}x/{z}.dcm", "Anonymous^Anonymous"),
        ("patient_{dose}_{n}/{z}.dcm", ""),
        ("{dose}{n}{z}", "case_{D}_{n}^^^^"),
        ("{p}/{dose}/{z}.npy", None),
        ("{dose}_dose/{p}/slices/{z}.npy", None),
        ("{p}_{D}_1_1.CT.0001.000{z}.2015.IMA.npy", None),
    ],
)
def test_both_doses_of_a_patient_go_together(path, name):
    write(path, name)
    assert imported() == (PEOPLE, [])


@pytest.mark.parametrize(
    ("path", "name", "patient", "rule"),
    [
        ("{n}{D}{z}.dcm", "Anonymous", "Anonymous", r"^\d"),
        ("{n}{D}{z}.dcm", "{p}_{D}x", "anon", r"^(\d)[FQ]"),
        ("{D}x/{p}/{z}.dcm", "", "UNKNOWN", "x/([^/]+)/"),
        ("{n}{D}{z}.dcm", "Doe^{p}", "1", "name"),
        ("P{n}/{dose}/{z}.dcm", "", "TEST", "folder"),
        ("x{n}/{D}x/{z}.npy", None, None, "folder"),
    ],
)
def test_what_the_files_do_not_settle_is_asked(path, name, patient, rule):
    write(path, name, patient)
    with pytest.raises(RefusalError, match="--patients"):
        imported()
    assert imported(patients=rule) == (PEOPLE, [])
    assert imported(accept="patients")[1] == ["patients"]


def test_sites_are_not_taken_for_patients():
    write("north/{p}/{z}.npy", doses=["full"])
    Path("data/south").mkdir()
    Path("data/north/L109").rename("data/south/L109")
    with pytest.raises(RefusalError, match="--patients"):
        imported()
    assert imported(patients=r"L\d+") == (PEOPLE, [])


def test_the_rules_that_a_user_can_state():
    write("{p}/{z}.dcm", "{p}", doses=["full"])
    assert imported(patients="one")[0] == imported(patients="id")[0] == ["+".join(PEOPLE)]
    assert imported(patients="image")[0] == imported(patients="file")[0] == sorted(PEOPLE * 2)
    with pytest.raises(CtkitError, match=r"--patients folders: data/L067/1\.dcm .* folder,"):
        imported(patients="folders")
    with pytest.raises(UsageError, match="--patients"):
        imported(patients="L[")


def test_one_study_for_all_is_not_taken_for_one_patient():
    write("{p}/{dose}/{z}.dcm", "", StudyInstanceUID="1.2.3")
    with pytest.raises(RefusalError, match="--patients"):
        imported()


def test_an_id_may_end_in_its_dose():
    def group(patient_id):
        return Identity(patient_id, "", "", "1.2.3").group

    assert group("P1_FD") == group("P1-quarter") == group("P1") != group("P2_FD")
    for end in ("_full_dose", "QD", "_25mAs", " low dose", "_25%", "_50mA", "_ULD"):
        assert group(f"P1{end}") == group("P1")
    assert group("ABC_FD") == group("ABC_QD") and group("case_low") != group("case_high")
    assert group("HD-1") != group("LD-1") and group("01-HD-1") != group("01-HD-2")


def test_a_stated_name_and_a_folder_of_that_name_are_one_patient():
    write("{p}/{z}.npy", doses=["full"])
    np.savez("more.npz", image=[body(person, 9) for person in PEOPLE], group_id=PEOPLE)
    assert imported(["data", "more.npz"])[0] == PEOPLE


def test_mayos_names_count_over_an_id_that_all_share():
    write("{dose}{n}{z}", "{p}_{D}_1_1", "1")
    assert imported() == (PEOPLE, [])


def test_slices_that_a_shell_pattern_names_go_by_their_folders():
    write("Doe{p}x/{z}.npy", doses=["full"])
    for person, folder in zip(PEOPLE, ["ann", "bo", "cy"], strict=True):
        Path(f"data/Doe{person}x").rename(f"data/{folder}")
    assert imported(sorted(Path("data").glob("*/*.npy"))) == (PEOPLE, [])


@pytest.mark.parametrize("name", ["{p}_{D}_1_1", "Anonymous", None])
def test_one_patient_alone_has_the_pseudonym_that_they_have_among_others(name):
    write("{p}/{dose}_1mm/{z}" + (".IMA" if name else ".npy"), name)
    found = []
    for path in ("data", "data/L067", "data/L067/quarter_1mm"):
        ctkit.import_data(path, "out.h5")
        with Images("out.h5") as file:
            found.append(file.group_ids[0])
    assert len(set(found)) == 1


def test_a_shared_id_is_parted_where_names_and_folders_agree():
    write("{p}/{dose}/{z}.dcm", "{p}", "TEST")
    assert imported() == (PEOPLE, ["patients"])


@pytest.mark.parametrize("path", ["{p}_{z}_target.npy", "Doe_{p}-slice{z}.npy", "{n}_{z}.npy"])
def test_slices_that_are_named_by_patient_are_grouped_with_a_warning(path):
    write(path, doses=["full"])
    assert imported() == (PEOPLE, ["patients"])


@pytest.mark.parametrize("path", ["case_{n}{z}.npy", "train/LIDC-IDRI-0{n}{z}.npy"])
def test_numbered_images_are_strangers(path):
    write(path, doses=["full"])
    assert imported() == (sorted(PEOPLE * 2), [])


@pytest.mark.parametrize("path", ["{dose}_dose/{n}{z}.npy", "img_{D}_{n}{z}.npy"])
def test_the_doses_of_one_image_go_together(path):
    write(path)
    assert imported() == (sorted(PEOPLE * 2), [])


def test_volumes_go_by_their_files_or_numbered_folders():
    for person in PEOPLE:
        Path("data", person).mkdir(parents=True)
        for seed, phase in enumerate(["arterial", "venous"]):
            volume = np.dstack([body(person, seed), body(person, seed + 2)]).transpose(1, 0, 2)
            nifti(Path("data", person, f"{phase}.nii"), volume, np.diag([-1, -1, 2, 1]))
    assert imported() == (PEOPLE, [])
    assert imported(Path("data/L067").rename("volumes"))[0] == ["L067", "L067"]


def test_neighbouring_slices_without_a_patient_cannot_be_split():
    first, last = body("L067", 0), body("L067", 1)
    np.save("volume.npy", np.linspace(first, last, 12))
    np.save("strangers.npy", [body("L067", seed) for seed in range(12)])
    assert imported("strangers.npy")[1] == []
    assert imported("volume.npy", patients="file") == (["L067"], [])
    assert imported("volume.npy")[1] == ["patients"]
    ctkit.project("out.h5", "scans.h5", geometry="breast", threads=1)
    with pytest.raises(RefusalError, match="--accept overlap"):
        ctkit.split("scans.h5", "folds", folds=3)
    ctkit.split("scans.h5", "folds", folds=3, accept="overlap")


@pytest.mark.parametrize(
    ("path", "name", "rule"),
    [
        ("wrapper/{p}/full_1mm/{z}.IMA", "{p}_FD_1_1", "auto"),
        ("{p}/{z}.npy", None, "auto"),
        ("{p}_{z}_target.npy", None, "auto"),
        ("{z}of{p}.npy", None, r"L\d+"),
    ],
)
def test_score_reads_a_truth_as_import_does(path, name, rule):
    write(path, name, doses=["full"])
    for mask in ("data/mask1.tif", "data/mask2.tif"):
        tifffile.imwrite(mask, DISC.astype("u1"))
    Path("data/.ipynb_checkpoints").mkdir()
    np.save("data/.ipynb_checkpoints/old.npy", body("L067", 99))
    ctkit.import_data("data", "data/out.h5", patients=rule)
    rows = ctkit.score("data/out.h5", truth="data", patients=rule, calibration="none")
    with Images("data/out.h5") as file:
        assert [row["case"] for row in rows] == file.case_ids
        assert (
            len({(row["group"], own) for row, own in zip(rows, file.group_ids, strict=True)}) == 3
        )
    assert len(rows) == 6 and max(row["rmse_hu"] for row in rows) < 1e-3
