import json
import os
import pty
import subprocess
import sys

import pytest
from support import run

from ctkit.evaluate.boards.rank import rank
from ctkit.report.board_table import plain_table


@pytest.mark.slow
def test_from_a_piped_reconstruction_to_the_tests(study):
    files = [study.save("fbp", study.fbp), "-"]
    piped = study.save("x", study.noisy(0.001), attributes={"name": "tv"}).read_bytes()
    scores = run("score", "--scans", study.scans, *files, stdin=piped).stdout
    out = study.folder / "board.h5"
    board = json.loads(run("rank", "--format", "json", "-o", out, stdin=scores).stdout)
    assert [(row["rank"], row["solver"]) for row in board] == [(1, "tv"), (None, "fbp")]
    assert " ".join(board[0]).startswith("rank solver hr hr_sd ssim rmse params status")
    assert out.exists()

    rows = run("score", "--scans", study.scans, *files, "--format", "csv", stdin=piped).stdout
    assert rows.startswith(b"solver,case,group,hr,hr_raw,rmse,rmse_fbp,ssim,psnr,")
    tests = run("stattest", "--format", "csv", stdin=rows).stdout
    assert tests.startswith(b"a,b,n,mean_diff,ci_low,ci_high,dz,p_t,p_wilcoxon,p_holm,")


def test_a_terminal_gets_a_summary_and_torch_stays_out(study):
    out, (reader, terminal) = study.folder / "scores.h5", pty.openpty()
    words = ["score", "--scans", study.scans, study.save("half", study.truth / 2), "-o", out]
    command = [sys.executable, "-X", "importtime", "-m", "ctkit", *words]
    done = subprocess.run(command, stdout=terminal, stderr=subprocess.PIPE, check=True, text=True)
    printed = os.read(reader, 1 << 16).decode()
    os.close(reader)
    os.close(terminal)
    assert "gain" in printed and "2.0000" in printed and printed.count("half") == 1
    assert rank(out)[0]["hr"] == 1
    assert "| torch" not in " ".join(done.stderr.split())


def test_boards_side_by_side_keep_names_as_text(tmp_path):
    name = "[red]=a_b--c\x1b[2J"
    for stem, scores in {"clean": (0.5, 0.4), "noisy": (0, 0.3)}.items():
        (tmp_path / f"{stem}.csv").write_text("solver,hr\n{},{}\ntv,{}\n".format(name, *scores))
    words = ["rank", "--compare", tmp_path / "clean.csv", tmp_path / "noisy.csv"]
    printed = run(*words).stdout.decode()
    assert [line.split()[-1] for line in printed.splitlines()[:2]] == ["noisy", "move"]
    assert "spearman" in printed and "\x1b" not in printed
    assert r"[red]=a_b--c\x1b[2J: below_floor on noisy" in printed
    latex = run(*words, "--table", "places", "--columns", "solver", "--format", "latex").stdout
    assert rb"{[}red]=a\_b-{}-c\textbackslash{}x1b{[}2J \\" in latex


def test_the_plain_board_is_narrow_and_hides_no_flaw(tmp_path):
    lines = ["solver,case,seed,hr,ssim,rmse,params,seconds,status"]
    for case, hr in enumerate([0.5, 0.6, 0.8]):
        lines += [
            f"learned-primal-dual,{case},{k},{hr + k / 100},0.9,0.001,3698994,0.00292,"
            for k in (0, 2)
        ]
        lines.append(f"tv,{case},,{hr - 0.1 if case else ''},0.8,0.002,0,120,")
        lines.append(f"fbp,{case},,0,0.3,0.005,0,0.000451,")
        lines.append(f"slow,{case},,0.9,0.3,0.005,0,9,{'' if case else 'dnf'}")
    (path := tmp_path / "t.csv").write_text("\n".join(lines))
    printed = plain_table(rank(path)).splitlines()
    assert max(map(len, printed)) <= 100
    assert [line.split()[0] for line in printed[2:6]] == ["1", "2", "floor", "dnf"]
    assert printed[2].split()[3:5] == ["learned-primal-dual", "0.6433"]
    assert printed[2].split()[-2:] == ["3698994*", "0.00292*"]
    assert "learned-primal-dual: 2 runs, whose SD is 0.014" in printed
    assert any(line.startswith("tv: 1 failed") for line in printed)
