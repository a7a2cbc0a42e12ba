import contextlib
import sys
from pathlib import Path

# `python -m` looks for modules in the current folder first, unlike the installed command. A data
# folder named dl would then stand in for a module that GDCM asks for.
with contextlib.suppress(OSError):  # the folder may be gone
    if Path(sys.path[0]) == Path.cwd() != Path(__file__).parents[1]:
        del sys.path[0]

from ctkit.commands import main

main()
