import h5py
import numpy as np
import pytest
from support import save_images

from ctkit.errors import CtkitError, UnmetError
from ctkit.evaluate.scoring.check import check_entries
from ctkit.evaluate.scoring.score import score
from ctkit.exporters.export import export
from ctkit.files.blind import blind_ids, write_blind
from ctkit.files.cases import Scans
from ctkit.files.history import command_line


def blinded(study, scans=None):
    """The blind file, its ids, and the place in the study of each of its cases."""
    write_blind(scans or study.scans, path := study.folder / "blind.h5")
    with Scans(path) as file:
        given = file.sinograms(range(len(file)))
        order = [int((study.sinograms == each).all(axis=(1, 2)).argmax()) for each in given]
        return path, file.case_ids, order


def test_the_blind_file_depends_on_the_measurements_alone(study):
    secrets = {"scatter": np.arange(6.0), "lesion_mask": np.ones((6, 24, 24), np.uint8)}
    ids = [f"secret-{number}" for number in range(6)]
    other = study.save_scans("secret", [3, 1, 0, 5, 4, 2], truth=study.fbp, ids=ids, **secrets)
    token = command_line.set(["export", "--blind", "secret.h5"])
    content = blinded(study, other)[0].read_bytes()
    command_line.reset(token)
    path, ids, order = blinded(study)
    assert path.read_bytes() == content and b"secret" not in content
    assert sorted(order) == list(range(6)) != order
    with h5py.File(path) as file:
        assert "truth" not in file and list(file["per_case"]) == ["measurement_hash"]
        assert not len(file.get("history", ())) and list(file["group_id"].asstr()) == ids


def test_a_blind_copy_replaces_only_another(study):
    before = (secret := study.save_scans("secret", [0, 1])).read_bytes()
    with pytest.raises(CtkitError, match="holds a truth"):
        export(study.scans, secret, blind=True)
    assert secret.read_bytes() == before
    export(study.scans, blind := study.folder / "blind.h5", blind=True)
    export(secret, blind, blind=True)
    with Scans(blind) as file:
        assert len(file) == 2


def test_blind_ids_never_change():
    hashes = ["f" * 64, "0123456789abcdef" * 4, "f" * 64]
    assert list(blind_ids(["z", "y", "x"], hashes).items()) == [
        ("scan-0123456789ab", 1),
        ("scan-ffffffffffff", 2),
        ("scan-ffffffffffff-000002", 0),
    ]


@pytest.mark.parametrize("noise", [0.001, 0.008])
def test_entries_from_the_blind_file_score_as_if_from_the_scans(study, caplog, noise):
    caplog.set_level("INFO", "ctkit")
    (_, ids, order), images, here = blinded(study), study.noisy(noise), study.folder
    np.save(here / "stack.npy", images[order])
    np.save(here / "plain.npy", images)
    save_images(here / "made.h5", images[order], ids=ids, measurement_hash=study.hashes[order])
    (here / "folder").mkdir()
    for label, index in zip(ids, order, strict=True):
        np.save(here / "folder" / label, images[index])
    files = [here / name for name in ("plain.npy", "stack.npy", "made.h5", "folder")]
    rows = score(files, scans=study.scans)
    assert [(r["case"], r["hr_raw"]) for r in rows] == [
        (r["case"], r["hr_raw"]) for r in rows[:6]
    ] * 4
    assert [row["verified"] for row in rows[::6]] == [False, False, True, False]
    assert caplog.text.count("by order of the blind file") == caplog.text.count("by blind id") == 1
    for fixed, right in (("scans", 0), ("blind", 1)):
        rows = score(files[:2], scans=study.scans, order=fixed)
        assert rows[6 * right]["rmse"] < rows[6 * (1 - right)]["rmse"]


def test_check_applies_the_scorers_rules_without_the_truth(study):
    (path, _, order), here = blinded(study), study.folder
    images = study.truth[order]
    np.save(here / "good.npy", np.where(study.mask, images, np.nan))
    np.save(here / "small.npy", images[:, 1:, 1:])
    images[order.index(3), 12, 12] = np.inf
    np.save(here / "gap.npy", images)
    files = [here / f"{name}.npy" for name in ("good", "gap", "small")]
    assert [row["status"] for row in check_entries(files[0], scans=path)] == ["ok"]
    with pytest.raises(UnmetError, match="gap, small") as raised:
        check_entries(files, scans=path)
    verdicts = [(row["status"], row["failed"]) for row in raised.value.rows]
    assert verdicts == [("ok", 0), ("incomplete", 1), ("invalid", 6)]
    statuses = [row["status"] for row in score(files, scans=study.scans)]
    assert statuses == ["ok"] * 9 + ["non_finite", "ok", "ok"] + ["invalid"] * 6
    with pytest.raises(CtkitError, match="no truth"):
        score(files[0], scans=path)
