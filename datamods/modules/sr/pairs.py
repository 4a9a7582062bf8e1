"""Lists sharp images, and pairs each with its ready-made input by name."""

import collections
import itertools
import os
import re
from collections.abc import Sequence

import numpy as np

from datamods.errors import DataError
from datamods.formats import kinds
from datamods.formats.images import IMAGE_FORMATS
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import folders_of, splits_by_folder
from datamods.pipeline.listing.mirrors import (
    Mirror,
    bare_folder,
    bare_stem,
    find_mirrors,
    stem_of,
    twins,
)
from datamods.pipeline.listing.names import COMPANION, INPUT, SCALE_FOLDER, mark_of, role_of
from datamods.pipeline.listing.scan import Scan
from datamods.pipeline.listing.table import UNUSED, Listing

SCALES = (1, 2, 3, 4, 8)

_WANTED = f"folders of images ({IMAGE_FORMATS})"
_OWN_NAMES = "If all are sharp images of their own, set data.own_names=true."


def _scan(path: str) -> tuple[Scan, list[str]]:
    scan = Scan(path, _WANTED)
    if not (pictures := scan.of(kinds.PICTURE) or (scan.files if scan.single and scan.of(None) else [])):
        raise scan.refusal()
    return scan, pictures


def _without(files: Sequence[str], others: Sequence[str]) -> list[str]:
    taken = set(others)
    return [file for file in files if file not in taken]


def _scale_advice(ratio: float | None, scale: int) -> str:
    fitting = round(max(ratio, 1 / ratio)) if ratio else scale
    return f" data.scale={fitting}" if fitting != scale and fitting in SCALES else ""


def _covering(folders: Sequence[str]) -> str:
    """Returns the one folder, or a glob of them all with `*` for each word in which they differ."""

    def level(names: tuple[str, ...]) -> str:
        parts = [re.findall(r"[A-Za-z]+|[^A-Za-z]+", name) for name in names]
        if len(set(map(len, parts))) > 1:
            return "*"
        return re.sub(r"\*+", "*", "".join(part[0] if len(set(part)) == 1 else "*" for part in zip(*parts)))

    return os.sep.join(map(level, zip(*(folder.split(os.sep) for folder in folders))))


def _refuse_mirrors(root: str, mirrors: Sequence[Mirror], scale: int) -> DataError:
    """The advice covers every such pair of folders, since the first alone may be the test split."""
    first = mirrors[0]
    roles, ratio = [role_of(os.path.basename(folder)) for folder in first.folders], first.ratio
    sharp = int(not (ratio > 1 if ratio and first.resized else roles[0] >= roles[1]))

    def kind(mirror: Mirror) -> list[object]:
        names = [os.path.basename(folder) for folder in mirror.folders]
        return [mirror.folders[0].count(os.sep), *(mark.rest if (mark := mark_of(name)) else name for name in names)]

    alike = [mirror for mirror in mirrors if kind(mirror) == kind(first)]
    high, low = (_covering([mirror.folders[side] for mirror in alike]) for side in (sharp, 1 - sharp))
    if COMPANION in roles:
        holds, fix = "pictures and their masks", f"'data.path={high}{'/*.*' * (high == os.path.dirname(low))}'"
    else:
        holds, fix = f"sharp images ({high}) and reduced ones ({low})", f"'data.path={high}' 'data.low_path={low}'"
        fix += _scale_advice(ratio, scale)
    return DataError(
        f"{root} holds both {holds}, by names such as {' and '.join(first.pairs[0])}. Give {fix}. {_OWN_NAMES}"
    )


def _refuse_inputs_among_targets(
    scan: Scan, highs: Sequence[str], inputs: dict[str, str], scale: int, hints: Hints
) -> None:
    """Inputs would be trained on as if they were sharp, and would leak their targets between the splits."""
    if mirrors := list(itertools.islice(find_mirrors(scan.root, highs, hints, labelled=False), 256)):
        raise _refuse_mirrors(scan.root, mirrors, scale)
    for low, high in inputs.items():
        more = _scale_advice(Mirror(("", ""), [(high, low)]).ratio, scale)
        raise DataError(
            f"{scan.root} holds both sharp images ({high}) and reduced ones ({low}). To pair them, add "
            f"'data.low_path={scan.path}'{more}. To use the sharp ones alone, give data.path a glob of them. "
            + _OWN_NAMES
        )


def _inputs_among(files: Sequence[str]) -> list[str]:
    """Returns the inputs in folders that also hold their targets, including any whose target is missing."""
    paired = {file for file, (_, role) in twins(files).items() if role != COMPANION}
    return [
        file for file in files if file in paired or role_of(stem_of(file).replace(bare_stem(file), " ", 1)) == INPUT
    ]


def _for_scale(folder: Sequence[str], scale: int) -> bool:
    """Returns whether the inputs in a folder are for this scale, which they are unless a name such as `X2` says no."""
    said = [match[1] or match[2] for name in folder if (match := SCALE_FOLDER.search(name))]
    return scale == 1 or all(int(number) == scale for number in said)


def _folders(scan: Scan, files: Sequence[str]) -> list[tuple[str, ...]]:
    """Returns the files' folders, less the name at the end of a glob such as `*/sharp`, which only gives their role."""
    last = os.path.basename(scan.path) if scan.path != scan.root else ""
    return [tuple(name for name in folder if name != last) for folder in folders_of(scan.root, files)]


def _partners(
    scan: Scan, highs: Sequence[str], low_scan: Scan, lows: Sequence[str], scale: int
) -> tuple[list[str | None], list[str]]:
    """Returns the input of each sharp image, and the inputs that have none.

    An input goes with the image of its very name, else of its name less its role and scale, else of the same bare name.
    """
    exact, bare = collections.defaultdict(list), collections.defaultdict(list)
    for number, (folder, file) in enumerate(zip(_folders(scan, highs), highs)):
        exact[*bare_folder(folder), stem_of(file)].append(number)
        bare[*bare_folder(folder), bare_stem(file)].append(number)
    partners: list[str | None] = [None] * len(highs)
    spare = []
    for folder, file in zip(_folders(low_scan, lows), lows):
        start, stem = bare_folder(folder), stem_of(file)
        if not _for_scale(folder, scale):
            continue
        found = exact.get((*start, stem))
        if not found and (scale == 1 or not re.search(rf"x[^1{scale}\D]([mdw]\d?)?$", stem)):
            shorter = re.sub(r"[_-]?x\d$", "", stem)
            found = (
                exact.get((*start, shorter))
                or exact.get((*start, bare_stem(file)))
                or bare.get((*start, bare_stem(file)))
            )
        if not found:
            spare.append(file)
        elif len(found) > 1:
            raise DataError(f"{highs[found[0]]} and {highs[found[1]]} both pair with {file}. Rename one.")
        elif partners[found[0]]:
            raise DataError(
                f"{partners[found[0]]} and {file} both pair with {highs[found[0]]}. "
                "Give data.low_path a glob of one kind."
            )
        else:
            partners[found[0]] = file
    return partners, spare


def list_pairs(path: str, low_path: str | None, scale: int, hints: Hints) -> tuple[Listing, list[str | None]]:
    """Returns the sharp images, and the input of each; no inputs at all if they are to be made by reduction."""
    scan, highs = _scan(path)
    low_scan, lows = _scan(low_path) if low_path and low_path != scan.path else (scan, [])
    if set(highs) <= set(lows):  # The inputs' folder holds the targets too.
        lows = _without(lows, highs)
    if not lows and (low_path or scale == 1):
        lows = _inputs_among(highs)
        if low_path and not lows:
            raise DataError(f"{path}: no name here marks an input, as `1_LR.png` does. Give two different folders.")
    highs = _without(highs, lows)
    lesser = {} if hints.own_names else twins(highs)
    if not (highs := _without(highs, list(lesser))):
        raise DataError(f"{path}: every image here is an input, by its name. Give data.path the sharp images.")
    inputs = {low: high for low, (high, role) in lesser.items() if role != COMPANION}
    _refuse_inputs_among_targets(scan, highs, inputs, scale, hints)
    partners, spare = _partners(scan, highs, low_scan, lows, scale) if lows else ([], [])
    splits, _, notes = splits_by_folder(scan.root, folders_of(scan.root, highs), hints, labelled=False)
    if splits is not None:
        kept = np.flatnonzero(splits != UNUSED).tolist()
        highs, partners, splits = [highs[at] for at in kept], partners and [partners[at] for at in kept], splits[kept]
    faults = {
        at: DataError(
            f"{highs[at]} has no partner in {low_scan.path}. Add one of the same name, which may end in x{scale} or "
            "_LR, or check data.scale."
        )
        for at, low in enumerate(partners)
        if low is None
    }
    unpaired = [DataError(f"{file} has no partner in {path}. Add one, or remove it.") for file in spare if not faults]
    origin = f"inputs from {low_scan.path}, paired by name" if lows else "inputs by reduction"
    listing = Listing(
        root=scan.root,
        files=highs,
        splits=splits,
        # RealSR keeps one scene under the same name in the folder of each zoom.
        groups=[re.sub(r"/\d$", "", os.path.dirname(file)) + f"/{bare_stem(file)}" for file in highs] if lows else None,
        notes=["images", origin, *notes],
        ignored=sorted({*scan.files, *low_scan.files}.difference(highs, partners)),
        faults=faults,
        complaints=[*scan.unread(kinds.UNREAD_PICTURE), *unpaired],
    )
    return listing, partners
