"""Completion in the real shells, and the man pages."""

import inspect
import os
import pty
import re
import select
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT

from ctkit.commands._app import declared_commands
from ctkit.commands._complete import OFFERS
from ctkit.commands._declare import GROUPS

PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
SHELLS = {
    "bash": ["bash", "--noprofile", "-i"],
    "zsh": ["zsh", "--no-globalrcs", "-i"],
}
TYPED = {
    "ctkit reco": "ctkit reconstruct",
    "ctkit lab fin": "ctkit lab finalize",
    "ctkit phantom she": "ctkit phantom shepp-logan",
    "ctkit lab init search --solver tv-it": "ctkit lab init search --solver tv-iterative",
    "ctkit rank my-sc": "ctkit rank my-scores.h5",
}


@pytest.fixture
def home(tmp_path):
    for name in ("my-scores.h5", "tv-mine.py", "tv-$(touch run).py", "scanner.toml"):
        (tmp_path / name).touch()
    return {"cwd": tmp_path, "env": os.environ | {"PATH": PATH, "HOME": str(tmp_path)}}


def install(shell, home):
    if not shutil.which(shell):
        pytest.skip(f"there is no {shell}")
    home["env"] |= {"ZDOTDIR": str(home["cwd"]), "XDG_CONFIG_HOME": str(home["cwd"] / ".config")}
    # The second command keeps the shell alive as the parent, which is how ctkit tells it.
    command = [shell, "-c", "ctkit --install-completion && true"]
    subprocess.run(command, check=True, capture_output=True, **home)


@pytest.mark.parametrize("shell", SHELLS)
@pytest.mark.slow
def test_the_tab_key_completes_commands_groups_names_and_files(shell, home):
    install(shell, home)
    main, terminal = pty.openpty()
    ends = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    with subprocess.Popen(SHELLS[shell], start_new_session=True, **ends, **home) as process:
        os.close(terminal)
        # After the tab, Control-A goes to the line's start, to record it and not run it.
        keys = "".join(f"{typed}\t\x01echo >>lines \n" for typed in TYPED)
        os.write(main, b"bindkey -e 2>/dev/null; unset HISTFILE; echo re''ady\n")
        read_until(main, b"ready")
        if shell == "zsh":  # its first tab only loads typer's script
            # Not Control-U: the terminal itself would erase the tab, if zsh is not yet reading.
            keys = f"ctkit reco\t\x01true \n{keys}"
        os.write(main, f"{keys}echo fini''shed\n".encode())
        read_until(main, b"finished")
        process.kill()
    os.close(main)
    assert (home["cwd"] / "lines").read_text().splitlines() == list(TYPED.values())


def read_until(terminal, word):
    seen = b""
    while word not in seen:
        assert select.select([terminal], [], [], 300)[0], seen
        seen += os.read(terminal, 4096)


def test_fish_completes_names_and_files(home):
    install("fish", home)
    lines = "complete -C 'ctkit study init lo'; complete -C 'ctkit rank my-sc'"
    done = subprocess.run(["fish", "-c", lines], capture_output=True, text=True, **home)
    assert done.stdout.split() == ["low-dose", "my-scores.h5"]


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        (
            "ctkit reconstruct --solver tv-",
            ["tv-iterative", "tv-iterative-sup", "tv-smoothed", "tv-mine.py"],
        ),
        ("ctkit project --geometry ", ["breast", "mayo", "htc2022", "parallel", "scanner.toml"]),
        ("ctkit score --scan", ["--scans"]),
    ],
)
def test_offers_hold_own_files_and_import_nothing_slow(line, offered, home):
    home["env"] |= {"_CTKIT_COMPLETE": "complete_bash", "COMP_WORDS": line}
    home["env"] |= {"COMP_CWORD": str(line.count(" ")), "PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(["ctkit"], capture_output=True, text=True, **home)
    assert done.stdout.split() == offered
    assert "typer" in done.stderr.split()
    assert not {"scipy", "h5py", "numba", "torch"} & set(done.stderr.split())


def test_every_offer_belongs_to_a_parameter():
    known = {
        key
        for declared in declared_commands()
        for name in inspect.signature(declared.run).parameters
        for key in (name, f"{declared.name} {name}")
    }
    assert set(OFFERS) <= known


@pytest.mark.parametrize("group", GROUPS)
def test_a_groups_page_lists_its_commands(group):
    page = (ROOT / f"man/ctkit-{group}.1").read_text("utf-8").replace("\\-", "-")
    members = {path.stem for path in (ROOT / "man").glob(f"ctkit-{group}-*.1")}
    assert members
    assert set(re.findall(rf"ctkit-{group}-[\w-]+", page)) == members
