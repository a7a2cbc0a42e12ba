"""Nothing that is published names a patient, and yet a patient is recognised."""

import hashlib
import json
import shlex
from pathlib import Path

import h5py
import numpy as np
import pytest
from outside_files import dicom
from pydicom import uid

import ctkit
from ctkit.evaluate.scoring.hide_patients import entry_name
from ctkit.files.cases import Scans
from ctkit.files.hashes import group_hash
from ctkit.files.hdf5 import write_texts
from ctkit.files.history import OutsideInput, command_line, hidden, public_command
from ctkit.files.pseudonyms import public_groups

DISC = np.hypot(*(np.indices((16, 16)) - 7.5)) < 6
IDS = ["1482913", "7700125"]
# The pseudonym that version 0.1 stored in its models, and which trying all ids would undo.
PSEUDONYM = "p" + hashlib.sha256(b'["ctkit", "patient", "1482913"]').hexdigest()[:12]
SECRETS = ["Doe_Jane", "Mustermann", *IDS, PSEUDONYM[1:]]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    token = command_line.set(None)
    yield
    command_line.reset(token)


def body(seed, noise=0):
    anatomy = np.random.default_rng(seed).normal(0, 100, DISC.shape)
    added = np.random.default_rng(99).normal(0, noise, DISC.shape)
    return np.where(DISC, anatomy + added, -1000).round()


def study(folder, patient, seed, noise=0):
    own = uid.generate_uid(entropy_srcs=[str(seed)])
    for z in (1, 2):
        tags = {"StudyInstanceUID": own, "SOPInstanceUID": f"1.{z}", "PixelSpacing": [16, 16]}
        stored = (body(10 * seed + z, noise) + 1024).astype("i2")
        dicom(f"{folder}/{z}.dcm", stored, z, patient, f"{seed}.{noise}", **tags)


def typed(line):
    command_line.set(shlex.split(line))


def assert_names_nobody(*things):
    for thing in things:
        paths = [thing, *thing.rglob("*")] if isinstance(thing, Path) else []
        texts = [path.read_bytes() for path in paths if path.is_file()]
        for text in texts if paths else [json.dumps(thing, default=str).encode()]:
            assert not [secret for secret in SECRETS if secret.encode() in text], thing


def scans_of(folders, name):
    typed(f"import {' '.join(folders)} -o Doe_Jane/images.h5")
    ctkit.import_data(folders, "Doe_Jane/images.h5")
    typed(f"project Doe_Jane/images.h5 --geometry mayo --output={name}")
    ctkit.project("Doe_Jane/images.h5", name, geometry="mayo", threads=1)
    return name


def test_a_pipeline_from_dicom_names_nobody():
    for seed, patient in enumerate(IDS):
        study(f"Doe_Jane/{patient}", patient, seed)
    scans = scans_of(["Doe_Jane/1482913", "Doe_Jane/7700125"], "Doe_Jane.h5")
    typed("split Doe_Jane.h5 --train 1 --val 0 --test=1482913, -oDoe_Jane/sets")
    ctkit.split(scans, "Doe_Jane/sets", train=1, val=0, test="1482913")
    with Scans(test := "Doe_Jane/sets/test.h5") as file:
        assert set(file.group_ids) == {PSEUDONYM}
        np.save("ours.npy", file.truths([0, 1]))
    typed(f"score --scans {test} ours.npy Doe_Jane/gone.npy -o scores.h5")
    rows = ctkit.score(["ours.npy", "Doe_Jane/gone.npy"], "scores.h5", scans=test, threads=1)
    typed("export")
    ctkit.export(test, "test.npz")
    ctkit.export(test, "slices/", part="truth")
    facts = ctkit.info(test)
    assert {row["group"] for row in rows} == {*facts["group_names"]}
    assert {*np.load("test.npz")["group_id"]} == {*facts["group_names"]}
    assert_names_nobody(rows, facts | {"file": ""}, Path("scores.h5"), Path("slices"))
    assert_names_nobody({key: v.tolist() for key, v in np.load("test.npz").items() if v.ndim < 2})


def test_another_study_of_a_training_patient_is_seen():
    study("Doe_Jane/later", IDS[0], 5)
    with Scans(scans := scans_of(["Doe_Jane/later"], "scans.h5")) as file:
        np.save("ours.npy", file.truths([0, 1]))
    ctkit.reconstruct(scans, "recon.h5", solver="fbp", threads=1)
    with h5py.File("recon.h5", "a") as file:
        write_texts(file, "trained_on", [group_hash(PSEUDONYM)])
    assert all(row["seen"] for row in ctkit.score("recon.h5", scans=scans, threads=1))


def test_what_is_published_does_not_change_with_the_patient_id():
    published = []
    for patient in IDS:
        study(f"{patient}/full", patient, 1)
        study(f"{patient}/net", patient, 1, noise=20)
        rows = ctkit.score(f"{patient}/net", truth=f"{patient}/full")
        published.append([(row["solver"], row["case"], row["group"]) for row in rows])
    assert published[0] == published[1]


@pytest.mark.parametrize(
    "layout",
    [
        "{kind}/Doe_Jane/{z}.npy",
        "Doe_Jane/{kind}/{z}.npy",
        "{kind}/{p}_{z}.npy",
        "{kind}/{p}/{z}.npy",
    ],
)
def test_the_names_of_arrays_reach_no_score(layout):
    for kind, noise in {"full": 0, "net": 20}.items():
        for seed, (patient, z) in enumerate((p, z) for p in IDS for z in "12"):
            (path := Path(layout.format(kind=kind, p=patient, z=z))).parent.mkdir(
                parents=True, exist_ok=True
            )
            np.save(path, body(seed, noise))
    top = layout.rpartition("/")[0].removesuffix("/{p}")
    full, net = (top.format(kind=kind) for kind in ("full", "net"))
    Path("Doe_Jane/broken/Mustermann Erika").mkdir(parents=True)
    Path("Doe_Jane/broken/Mustermann Erika/1482913.npy").write_text("cut short")
    typed(f"score --truth {full} {net} Doe_Jane/broken -o Doe_Jane/scores.h5")
    rows = ctkit.score([net, "Doe_Jane/broken"], "Doe_Jane/scores.h5", truth=full)
    assert {row["solver"]: row["status"] for row in rows} == {"net": "ok", "broken": "invalid"}
    typed(f"import {full} --patients 'Doe_Jane|1482913|7700125'")
    ctkit.import_data(full, "images.h5", patients="Doe_Jane|1482913|7700125")
    with h5py.File("images.h5") as file:
        assert_names_nobody(file["history"][()].tolist(), file["case_id"][()].tolist())
    assert_names_nobody(rows, Path("Doe_Jane/scores.h5"))


@pytest.mark.parametrize(
    ("entry", "truth", "name"),
    [
        ("net/Doe_Jane", "full/Doe_Jane", "net"),
        ("Doe_Jane_net.nii.gz", "Doe_Jane.nii.gz", "net"),
        ("L067_red-cnn.npy", "L067_full.npy", "red-cnn"),
        ("test_unet.npy", "test_truth.npy", "test_unet"),
        ("unet-seed1", "full", "unet-seed1"),
    ],
)
def test_an_entry_is_not_named_after_the_patient(entry, truth, name):
    assert entry_name(entry, truth) == name


def test_an_entry_loses_the_id_and_name_in_the_truths_headers():
    study("full", IDS[0], 1)
    names = ["MUSTERMANN_Erika_19640812_net", "unet-1482913", "Erikasson"]
    for noise, name in enumerate(names, 20):
        study(name, IDS[0], 1, noise)
    rows = ctkit.score(names, truth="full")
    assert {row["solver"] for row in rows} == {"net", "unet", "Erikasson"}


def test_a_private_command_keeps_all_but_its_paths():
    Path("fbp").mkdir()
    Path("Doe").mkdir()
    inputs = [hidden(OutsideInput("a.h5", "a.h5", "0" * 64))]
    typed("x a.h5 Doe --solver fbp --config Doe/own.toml --shard 1/4 --set weights=Doe/w.pt -o -")
    assert public_command(inputs) == (
        f"ctkit x sha256:{'0' * 16} PATH --solver fbp --config own.toml --shard 1/4 "
        "--set weights=PATH -o -"
    )
    assert "Doe/own.toml" in public_command([OutsideInput("a.h5", "a.h5", "0" * 64)])


def test_labels_tell_patients_apart_who_share_a_study():
    cases = ["s0123456789ab-1", "s0123456789ab-2", "own"]
    labels = public_groups(cases, ["p" + "1" * 12, "p" + "2" * 12, "L014"])
    assert len(set(labels.values())) == 3 and labels["L014"] == "L014"
    assert not set(labels.values()) & {"p" + "1" * 12, "p" + "2" * 12}
