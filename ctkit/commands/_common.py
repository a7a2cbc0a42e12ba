"""The flags that the commands have without declaring them."""

import functools
import inspect
import logging
import os
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

from ctkit.caveats import accepting

_Accept = Annotated[
    list[str] | None,
    Option(
        "--accept",
        metavar="CHECK",
        help="Go on past the refusal of this name. The results record it, and every board shows "
        "it. May be repeated.",
    ),
]
_Verbose = Annotated[
    bool, Option("--verbose", help="Also print notes on what was found and what was done.")
]


def with_common_flags(run: Callable[..., None], accepts: bool) -> Callable[..., None]:
    @functools.wraps(run)
    def whole(accept: list[str] | None = None, verbose: bool = False, **own: Any) -> None:
        if verbose:
            logging.getLogger("ctkit").setLevel(logging.INFO)
        with accepting([*(accept or ()), *os.environ.get("CTKIT_ACCEPT", "").split()]):
            run(**own)

    flags: dict[str, tuple[Any, Any]] = {"accept": (_Accept, None)} if accepts else {}
    flags["verbose"] = (_Verbose, False)
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=hint)
        for name, (hint, default) in flags.items()
    ]
    # Typer, the help and the man pages all read the flags from these two.
    signature = inspect.signature(run)
    vars(whole)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    whole.__annotations__ = run.__annotations__ | {flag.name: flag.annotation for flag in added}
    return whole
