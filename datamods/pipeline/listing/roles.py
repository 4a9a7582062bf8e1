"""What each column of a sheet is for: by `data.columns`, by its header, or by its values."""

import dataclasses

import numpy as np

from datamods.errors import DataError
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.listing.marks import as_flags, is_flag_name, names_splits, splits_by_flags, splits_by_value
from datamods.pipeline.listing.names import words
from datamods.pipeline.listing.sheet import Sheet, header_rank


def may_give_splits(name: str) -> bool:
    """Returns whether a key of an annotation, or an array, is worth a look for splits."""
    sometimes = name.lower() in ("set", "sets", "usage", "phase", "stage", "mode", "fold")
    return sometimes or is_flag_name(name) or bool(header_rank(name, "split"))


@dataclasses.dataclass
class Roles:
    """Hands out the columns of a sheet, so that each is used once or counted as unused."""

    sheet: Sheet
    hints: Hints

    def __post_init__(self) -> None:
        self.notes: list[str] = []
        self.split_names: list[str] | None = None  # The cells of the split column, once it is known.
        by_folder = self.hints.columns.label == "folder" and "folder" not in (self.sheet.header or ())
        roles = ("path", "split", "group") if by_folder else ("path", "label", "split", "group")
        self.given = {role: at for role in roles if (at := self.sheet.given(role, self.hints)) is not None}
        self.by_folder = by_folder
        if by_folder:
            self.hints.used.add("data.columns.label=folder")
        filled = [at for at, cells in enumerate(self.sheet.columns) if any(cells) or self.sheet.headed("label", [at])]
        self.free = [at for at in filled if at not in self.given.values()]

    def take(self, column: int) -> list[str]:
        self.free = [at for at in self.free if at != column]
        return self.sheet.columns[column]

    def named(self, role: str) -> int | None:
        """Returns the column that the user or the header gives a role."""
        if role in self.given:
            return self.given[role]
        if len(headed := self.sheet.headed(role, self.free)) > 1:
            raise self.sheet.ask(role, f"{' and '.join(map(self.sheet.title, headed))} both could")
        return headed[0] if headed else None

    def _flags(self, columns: list[int]) -> dict[int, np.ndarray]:
        sheet, found = self.sheet, {}
        for at in (at for at in columns if is_flag_name(sheet.head(at), self.hints)):
            if (flags := as_flags(sheet.columns[at])) is None:
                raise DataError(
                    f"{sheet.path}: {sheet.title(at)} names a split, but holds more than yes and no. Rename it."
                )
            # A `valid` that is always true marks sound rows.
            if not (flags.all() and words(sheet.head(at)) == ("valid",)):
                found[at] = flags
        return found

    def _by_values(self, columns: list[int]) -> int | None:
        """Without a header, a list's only other column is more likely its labels, among which `train` may be one."""
        sheet, surely = self.sheet, not self.sheet.header and len(self.free) == 1 and "label" not in self.given
        if len(found := [at for at in columns if names_splits(sheet.columns[at], self.hints, surely)]) > 1:
            found = [at for at in found if names_splits(sheet.columns[at], self.hints, True)] or found
        if len(found) > 1:
            raise sheet.ask("split", f"{' and '.join(map(sheet.title, found))} both name splits")
        few = (
            at
            for at in columns
            if words(sheet.head(at)) in (("set",), ("usage",)) and 1 < len(set(sheet.columns[at])) < 4
        )
        return found[0] if found else next(few, None)

    def splits(self) -> np.ndarray | None:
        sheet, column = self.sheet, self.named("split")
        others = [at for at in self.free if not sheet.headed("label", [at])] if column is None else [column]
        column = self._by_values(others) if column is None else column
        if (column is None or is_flag_name(sheet.head(column))) and (flagged := self._flags(others)):
            splits, note = splits_by_flags({sheet.head(at): flags for at, flags in flagged.items()}, self.hints)
            self.free = [at for at in self.free if at not in flagged]
        elif column is not None:
            self.split_names = self.take(column)
            splits, note = splits_by_value(self.split_names, sheet.title(column), sheet.where, self.hints)
        else:
            return None
        self.notes.append(note)
        return splits

    def groups(self) -> list[str] | None:
        if (column := self.named("group")) is None:
            return None
        self.notes.append(f"rows with one value in {self.sheet.title(column)} stay together")
        return self.take(column)

    def labels(self, after: int = -1) -> list[str] | None:
        """Returns the label of each row, or None if the list gives none. `after` is the column of the files."""
        sheet = self.sheet
        if self.by_folder:
            return None
        or_folder = ", or to folder for the class folder in each path" if after >= 0 else ""
        column = self.named("label")
        unknown = [at for at in self.free if at != column and not sheet.is_spare(at)]
        # A name such as `age_class` or `y` is the label only if no other column could be.
        if column is not None and (
            "label" in self.given or header_rank(sheet.head(column), "label") > 1 or not unknown
        ):
            self.notes.append(f"labels from {sheet.title(column)}")
            return self.take(column)
        if sheet.header:
            if unknown:
                raise sheet.ask("label", f"no header says so, and {sheet.title(unknown[0])} may or may not", or_folder)
            return None
        counting = [at for at in self.free if (at < after or after < 0 == at) and len(sheet) > 1 and sheet.is_index(at)]
        if not (candidates := [at for at in self.free if at not in counting]) and not counting:
            return None
        if sheet.spaced and len(candidates) > 1 and (names := self._names_with_spaces(candidates)):
            self.notes.append(f"labels from {sheet.title(candidates[0])} on")
            self.free = counting
            return names
        if len(candidates) != 1:
            cause = "there is no header" + ", and a label of several words needs quotes" * sheet.spaced
            raise sheet.ask("label", cause if candidates else "its other column may only number the rows", or_folder)
        if len(sheet) >= 10 and len(set(sheet.columns[candidates[0]])) == len(sheet):
            raise sheet.ask("label", f"no two rows agree in {sheet.title(candidates[0])}", or_folder)
        self.notes.append(f"labels from {sheet.title(candidates[0])}")
        return self.take(candidates[0])

    def _names_with_spaces(self, columns: list[int]) -> list[str] | None:
        """Joins `high` and `jump`, unless the cells may be columns (all rows alike, or numbers) or labels too."""
        rows = [tuple(filter(None, cells)) for cells in zip(*(self.sheet.columns[at] for at in columns))]
        distinct = set(rows)
        parts = {cell for row in distinct if len(row) > 1 for cell in row}
        if len(set(map(len, distinct))) == 1 or any((cell,) in distinct or not words(cell) for cell in parts):
            return None
        return [" ".join(row) for row in rows]

    def unused(self) -> list[str]:
        return [f"unused: {', '.join(map(self.sheet.title, self.free))}"] if self.free else []
