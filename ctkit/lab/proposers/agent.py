"""Any command-line coding agent as a proposer. It works on a copy, and is confined.

The prompt is also on its standard input. It may print its proposal instead of writing the file, and
must exit with 0. The optional key `from` names the iteration to change, and `tokens` records what
the answer cost.
"""

import contextlib
import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import ctkit
from ctkit.confinement import Confinement, can_confine, explained, is_secret
from ctkit.errors import UsageError
from ctkit.files.atomic import temporary_folder
from ctkit.lab.changes import Proposal
from ctkit.lab.feedback.prompt import filled
from ctkit.lab.job.launch import recon_name
from ctkit.lab.proposers.programs import CODEX, COMMANDS, command_for
from ctkit.lab.proposers.protocol import (
    Turn,
    Unavailable,
    Unusable,
    find_answer,
    proposal_from,
    redacted,
)
from ctkit.lab.reach import reach_of
from ctkit.lab.workspace import data
from ctkit.lab.workspace.records import DISCARD, Record
from ctkit.lab.workspace.workspace import SOLVER, Workspace
from ctkit.solving.own_files import named_files
from ctkit.solving.source import read_source
from ctkit.supervisor import TimeLimit, cause_of_exit, supervise

PROMPT, ANSWER, FIGURE, DRAFT = "PROMPT.md", "proposal.json", "figure.png", "last-edit"
DISCARDED = "discarded.png"
_ABOUT_THE_FIGURE = (
    f"\n`{FIGURE}` in this folder shows the FBP, this solver's result and where its error lies."
)
_PACKAGES = "node_modules"
_CANNOT_RUN = (126, 127)  # a shell's statuses


class Agent:
    kind = "agent"
    can_criticise = True

    def __init__(self, command: str, seconds: float) -> None:
        self.known = command if command in COMMANDS else None
        command = command_for(command)
        try:
            words = [word for word in shlex.split(command) if not re.match(r"\w+=", word)]
        except ValueError as error:
            raise UsageError(f"--agent is not a command line: {error}.") from None
        if not words:
            raise UsageError("--agent is empty. Give the command that runs the agent.")
        self.name = Path(words[0]).name  # the rest could hold a key
        self.command, self.seconds, self.environment = command, seconds, dict(os.environ)
        self.secrets = [value for name, value in os.environ.items() if is_secret(name)]
        self.files = named_files(words)
        self.programs = [Path(found).resolve() for found in map(shutil.which, words) if found]
        for word in sorted(set(words) - {SOLVER, PROMPT, ANSWER, FIGURE}):
            # It will run in another folder, where a script named from here would not be found.
            if (
                re.fullmatch(r"[\w./-]{0,200}\.\w+|\.\.?/[\w./-]{1,200}", word)
                and Path(word).is_file()
            ):
                self.name += "" if word == words[0] else f" {Path(word).name}"
                whole = shlex.quote(str(Path(word).absolute())).replace("\\", r"\\")
                self.command = re.sub(rf"(?<!\S){re.escape(word)}(?!\S)", whole, self.command)

    def propose(self, turn: Turn) -> Proposal:
        task = filled("agent.md", figure=_ABOUT_THE_FIGURE if turn.parent.val else "")
        with temporary_folder() as folder:
            if turn.draft:  # so that a refused edit need not be written again
                turn.draft.write(folder / DRAFT)
                task += f"\nYour last edit is in the folder `{DRAFT}`, to copy from.\n"
            last = turn.workspace.records[-1]
            if last.status == DISCARD and last.iteration != turn.parent.iteration:
                _draw_result(turn.workspace, last, folder / DISCARDED)
                task += f"\n`{DISCARDED}` shows the result of iteration {last.iteration}.\n"
            output = self._answer(turn, folder, turn.prompt(task))
            if not (folder / SOLVER).is_file():
                raise Unusable(f"{SOLVER} was deleted")
            source = read_source(folder / SOLVER)
            turn.draft = None if source == turn.workspace.source(turn.parent) else source
            answer = find_answer(output)
            turn.count(tokens=answer.get("tokens"))
            return proposal_from(answer, turn, source)

    def criticise(self, turn: Turn) -> str:
        figure = _ABOUT_THE_FIGURE if turn.parent.val else ""
        how = f"{figure}\nWrite this to `{ANSWER}` in this folder, or else print it:"
        with temporary_folder() as folder:
            return self._answer(turn, folder, turn.critics_prompt(how))

    def _answer(self, turn: Turn, folder: Path, prompt: str) -> str:
        """What it wrote, or else what it printed."""
        turn.workspace.source(turn.parent).write(folder)
        (folder / PROMPT).write_text(prompt, "utf-8")
        if turn.parent.val:
            _draw_result(turn.workspace, turn.parent, folder / FIGURE)
        with (folder / PROMPT).open("rb") as stdin:
            ended = supervise(
                self.command,
                folder=folder,
                environment=self.environment,
                confinement=self._confinement(turn, folder),
                is_overdue=TimeLimit(self.seconds),
                stdin=stdin,
            )
        turn.count(requests=1)
        output = redacted(ended.output, self.secrets)
        if ended.code is None:
            raise Unusable(f"the agent was killed after {self.seconds:g} s")
        if ended.code:
            fault = Unavailable if ended.code in _CANNOT_RUN else Unusable
            cause = f"the agent {cause_of_exit(ended.code)}: {output.strip()[-300:]}"
            raise fault(explained(cause))
        answer = folder / ANSWER
        written = answer.read_text("utf-8", "replace") if answer.is_file() else ""
        if written.strip():  # Aider makes it empty, and prints its errors
            return redacted(written, self.secrets)
        if self.name == CODEX and not self.known and can_confine():
            output += " (Codex's sandbox cannot start while confined, so give --agent codex)"
        return output

    def _confinement(self, turn: Turn, folder: Path) -> Confinement:
        """An agent keeps its settings, its log-in and often itself in the home's hidden folders."""
        installed = [path.parent.parent for path in self.programs if path.parent.name == "bin"]
        installed = [folder for folder in installed if folder != Path.home().resolve()]
        # npm puts a program's binary and its libraries in packages beside its own.
        installed += [up for path in self.programs for up in path.parents if up.name == _PACKAGES]
        scripts = [path for path in (*self.files, *self.programs) if path.is_file()]
        if self.known:  # its first run could not make this
            with contextlib.suppress(OSError):  # a home may be read-only
                (Path.home() / f".{self.known}").mkdir(exist_ok=True)
        writable = hidden = list(_without_ctkit(Path.home().glob(".*")))
        if self.known == CODEX:  # it has no sandbox here that would keep its edits from ~/.bashrc
            writable = [Path(self.environment.get("CODEX_HOME") or Path.home() / ".codex")]
        return Confinement(
            work=folder,
            closed=reach_of(turn.workspace).closed,
            named=[*installed, *scripts, *hidden],
            writable=writable,
            code=[script.parent for script in scripts],
        )


def _without_ctkit(paths: Iterable[Path]) -> Iterator[Path]:
    """An agent must not change the code that scores it, which may lie in ~/.local or ~/.conda."""
    installed = [Path(sys.prefix).resolve(), Path(ctkit.__file__).resolve().parent]
    for path in paths:
        if not any(folder.is_relative_to(path.resolve()) for folder in installed):
            yield path
        elif path.resolve() not in installed:
            yield from _without_ctkit(child for child in path.iterdir() if not child.is_symlink())


def _draw_result(workspace: Workspace, record: Record, output: Path) -> None:
    from ctkit.lab.feedback import figure  # matplotlib is slow to load

    results = []
    for number, file in enumerate(workspace.manifest.val, 1):
        recon = workspace.checked(f"{record.folder}/{recon_name(number)}")
        results.append((file["name"], data.located(file, workspace.folder), recon))
    figure.draw_for_an_agent(output, results)
