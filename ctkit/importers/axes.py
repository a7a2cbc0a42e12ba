"""Which axis of a stored array counts the cases, the rows and the columns."""

from dataclasses import dataclass

from ctkit.errors import CtkitError, UsageError

_ROLES = {"case": 0, "row": 1, "column": 2, "view": 1, "bin": 2}


@dataclass(frozen=True)
class Axes:
    """The stored axis of each role. `backwards` has 0 if rows are reversed, and 1 for columns."""

    case: int | None
    row: int
    column: int
    backwards: tuple[int, ...] = ()


def parse_axes(text: str) -> list[tuple[int, bool]]:
    """For each word of `--axes`, its role and whether it runs backwards."""
    words = text.lower().replace(",", " ").split()
    roles = [_ROLES.get(word.removeprefix("-").removesuffix("s"), -1) for word in words]
    parsed = [(role, word.startswith("-")) for role, word in zip(roles, words, strict=True)]
    if sorted(roles) not in ([1, 2], [0, 1, 2]) or (0, True) in parsed:
        raise UsageError(
            f"--axes cannot be '{text}'. List the array's axes in order, such as row,column,case "
            "or bin,view. A minus, as in column,-row, marks one that runs backwards."
        )
    return parsed


def named_axes(name: str, shape: tuple[int, ...], text: str) -> Axes:
    parsed = parse_axes(text)
    if len(shape) == 2:
        parsed = [word for word in parsed if word[0]]  # one case, perhaps amid stacks
    if len(kept := _kept(shape, len(parsed))) != len(parsed):
        raise CtkitError(
            f"{name} has the shape {shape}, which does not fit the axes {text}. Give --axes one "
            "word for each axis."
        )
    place = {role: axis for (role, _), axis in zip(parsed, kept, strict=True)}
    backwards = tuple(role - 1 for role, is_backwards in parsed if is_backwards)
    return Axes(place.get(0), place[1], place[2], backwards)


def usual_axes(
    name: str, shape: tuple[int, ...], is_matlab: bool, sinogram_shape: tuple[int, int] | None
) -> Axes:
    """The cases come first. In MATLAB files they may come last, if the shape shows it."""
    kept = _kept(shape, 3)
    if len(kept) == 3 and shape[kept[2]] == 1:
        kept = kept[:2]
    if len(kept) == 2:
        return Axes(None, *kept[:2])  # type: ignore[arg-type]
    if len(kept) != 3:
        raise CtkitError(
            f"{name} has the shape {shape}. Save one 2-D image or sinogram, or a 3-D stack of them."
        )
    first, last = Axes(kept[0], kept[1], kept[2]), Axes(kept[2], kept[0], kept[1])
    fitting = [axes for axes in (first, last) if _fits(shape, axes, sinogram_shape)]
    if is_matlab and len(fitting) == 1:
        return fitting[0]
    if shape[kept[0]] == 1 or not (is_matlab or fitting == [last]):
        return first
    plane = "view,bin" if sinogram_shape else "row,column"
    raise CtkitError(
        f"{name} has the shape {shape}, so its cases may come first or last. Say which with "
        f"'ctkit import --axes case,{plane}' or '--axes {plane},case'."
    )


def _fits(shape: tuple[int, ...], axes: Axes, sinogram_shape: tuple[int, int] | None) -> bool:
    rows, columns = shape[axes.row], shape[axes.column]
    return (rows, columns) == sinogram_shape if sinogram_shape else rows == columns


def _kept(shape: tuple[int, ...], count: int) -> list[int]:
    """The axes without those of length 1, such as a network's channel, down to `count` of them."""
    single = [axis for axis, length in enumerate(shape) if length == 1][::-1]
    dropped = single[: max(0, len(shape) - count)]
    return [axis for axis in range(len(shape)) if axis not in dropped]
