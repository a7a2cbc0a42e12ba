from typing import Annotated

from typer import Option

from ctkit.commands._declare import HelpSection, command
from ctkit.commands._lab import Folder
from ctkit.errors import CtkitError
from ctkit.report.terminal import printable


@command(
    "lab verify",
    HelpSection.LAB,
    {
        "Check a workspace": "ctkit lab verify search",
        "And that it still has a head noted earlier": (
            "ctkit lab verify search --head 3f9a61c07be2d845"
        ),
    },
)
def lab_verify(
    folder: Folder,
    head: Annotated[
        str | None,
        Option(
            metavar="HASH",
            help="A hash that an earlier step printed as the ledger's head. The ledger must still "
            "contain it.",
        ),
    ] = None,
) -> None:
    """Find any edit, gap or changed metric in a workspace.

    The command checks the ledger's chain of hashes and every recorded file. It scores every
    reconstruction again, and checks each decision to keep or discard. It prints each fault, and the
    exit status is 1 if there is one. No solver code is run. A metric of the user's own is, once its
    hash has been checked, so read DIR/frozen/own-metric.py in a workspace from someone else.
    """
    from ctkit.lab.verify import lab_verify
    from ctkit.lab.workspace.workspace import Workspace

    if faults := lab_verify(folder, head=head):
        print("\n".join(map(printable, faults)), flush=True)
        more = f", and {len(faults) - 1} more" if faults[1:] else ""
        raise CtkitError(f"{folder} does not verify: {faults[0]}{more}. Restore it from a copy.")
    workspace = Workspace(folder)
    print(f"All {len(workspace.entries)} entries verify. Ledger head: {workspace.head}")
