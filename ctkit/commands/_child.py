"""The process in which a command has a solver's code run. Its parent is in solving/child.py."""

import dataclasses
import gc
import json
import os
import pickle
import pkgutil
import sys
import traceback
from pathlib import Path
from typing import Any

from ctkit import watchdog
from ctkit.caveats import accepting
from ctkit.commands._messages import print_messages
from ctkit.commands._stopping import Stopping
from ctkit.failures import failure_of
from ctkit.files.history import command_line
from ctkit.files.streams import divert_standard_output, prepare_standard_streams
from ctkit.solving.child import ANSWER, CALL, WATCHDOG, Call, Caller
from ctkit.supervisor import die_with_parent


def main(folder: Path) -> None:
    die_with_parent()
    watchdog.be_watched(folder / WATCHDOG)
    call, caller = pickle.loads((folder / CALL).read_bytes())
    answer = _answer(call, caller)
    (folder / "partial").write_text(json.dumps(answer, default=dataclasses.asdict))
    (folder / "partial").replace(folder / ANSWER)
    watchdog.note_ending()
    gc.freeze()  # or the interpreter would search every module for garbage on its way out


def _answer(call: Call, caller: Caller) -> dict[str, Any]:
    command_line.set(caller.words)
    print_messages(caller.words[:1], caller.log_level)
    stopping = Stopping()
    prepare_standard_streams()
    divert_standard_output()
    try:
        try:
            with accepting(caller.accepted):
                return {"result": pkgutil.resolve_name(call.function)(**call.arguments)}
        finally:
            stopping.finish()
    except BaseException as error:
        if stopping.number is not None:
            return {"stop": stopping.number}
        if not isinstance(error, Exception):
            raise
        if os.environ.get("CTKIT_DEBUG"):
            traceback.print_exc()
        return {"failure": failure_of(error)}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
