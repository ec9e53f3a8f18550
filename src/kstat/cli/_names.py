"""From the user's lists of names to the positions of columns."""

import collections
import difflib
from collections.abc import Sequence

from kstat.cli._files import File


def listed(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def _key(name: str) -> str:
    return "".join(name.replace("_", " ").split()).casefold()


class Names:
    """Finds a file's columns: by exact name, or else without regard to case and spacing."""

    def __init__(self, file: File) -> None:
        self.file = file
        self.all = [k for k, name in enumerate(file.names) if name]
        self._alike = collections.defaultdict(list)
        for k in self.all:
            self._alike[_key(file.names[k])].append(k)

    def find(self, name: str) -> list[int]:
        alike = self._alike.get(_key(name), [])
        return [k for k in alike if self.file.names[k] == name] or alike

    def expand(self, lists: Sequence[str]) -> tuple[list[int], list[str]]:
        """The positions that lists such as "a,b,p0..p9" name, and the names that are not there."""
        found, unknown = [], []
        for text in lists:
            for name in [text] if self.find(text) else filter(None, text.split(",")):
                ends = [self.find(end) for end in name.split("..")]
                if own := self.find(name):
                    found += own
                elif len(ends) == 2 and all(ends):
                    first, last = sorted(end[0] for end in ends)
                    found += [k for k in self.all if first <= k <= last]
                else:
                    unknown.append(name.strip())
        return list(dict.fromkeys(found)), unknown

    def refuse(self, name: str) -> ValueError:
        names = [self.file.names[k] for k in self.all]
        close = difflib.get_close_matches(name, names, 1)
        hint = f"did you mean {close[0]!r}?" if close else f"its columns are {listed(names, 20)}"
        return ValueError(f"{self.file.path} has no column {name!r}; {hint}")

    def choose(self, lists: Sequence[str]) -> list[int]:
        found, unknown = self.expand(lists)
        if unknown:
            raise self.refuse(unknown[0])
        return found

    def distinct(self, positions: list[int]) -> list[int]:
        for name in (self.file.names[k] for k in positions):
            if len(self.find(name)) > 1:
                raise ValueError(
                    f"{self.file.path} has several columns named {name!r}; "
                    "rename them, or name them in --exclude"
                )
        return positions


def in_either(files: Sequence[Names], lists: Sequence[str]) -> list[set[int]]:
    """The positions in each file of columns that at least one of them must have."""
    found, unknown = zip(*(names.expand(lists) for names in files), strict=True)
    for name in unknown[0]:
        if name in unknown[-1]:
            raise files[0].refuse(name)
    return [set(positions) for positions in found]


def matched_order(files: Sequence[Names], chosen: Sequence[list[int]]) -> list[int]:
    """The second file's columns in the order of the first's: by name, if both have names."""
    first, second = (names.file for names in files)
    if not (first.has_header and second.has_header):
        if len(chosen[0]) != len(chosen[1]):
            raise ValueError(
                f"{first.path} has {len(chosen[0])} columns and {second.path} has "
                f"{len(chosen[1])}; without names they are matched by position, so pass --exclude"
            )
        return chosen[1]
    matched = [files[1].find(first.names[k]) for k in chosen[0]]
    order = [found[0] for found in matched if len(found) == 1]
    if len(order) == len(matched) and sorted(order) == sorted(chosen[1]):
        return order
    own = (
        [first.names[k] for k, found in zip(chosen[0], matched, strict=True) if len(found) != 1],
        [second.names[k] for k in chosen[1] if k not in order],
    )
    sides = zip((first, second), own, strict=True)
    only = "; ".join(f"only {file.path} has {listed(names)}" for file, names in sides if names)
    raise ValueError(
        f"the files have different columns: {only or 'some differ only in case'}. "
        "Rename them, or pass --exclude, --columns, or --header if a title was read as the names"
    )
