from ctkit.commands._declare import HelpSection, command
from ctkit.commands._options import AnyInput, Format, TableFormat, print_table


@command(
    "info",
    HelpSection.LOOK,
    {
        "Describe a file": "ctkit info data/test.h5",
        "For a script": "ctkit phantom breast -n 4 | ctkit info --format json",
    },
)
def info(file: AnyInput = None, style: Format = None) -> None:
    """Summarise a ctkit file of any kind, and list the commands that made it.

    A group is a patient, or a single case where no patient is known. The table names the first few
    groups. Accepted refusals and warnings are listed with their causes.

    --format json prints a list of one object, which has a key for each property and names all
    groups. In every format but the plain table, field_of_view_mm repeats field_of_view_radius_mm.
    """
    from ctkit.report.info import as_rows, info

    facts = info(file)
    if style in (None, TableFormat.TABLE):
        facts.pop("field_of_view_mm", None)  # scripts read it, but people take it for a diameter
    print_table([facts] if style is TableFormat.JSON else as_rows(facts), style)
