"""Remembers which ids each set of inputs gave, in order to tell when one has left the corpus.

Several runs with different inputs may add to one folder. So an id that this run lacks has left only
if no run with other paths or globs listed it, or if its file has gone from a folder that this run
reads. A listing is a JSON file for one set of inputs, and maps each id to its labels. In a job that
is split, each array task has its own.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ..audio.segment import Segment, path_of
from ..files import absolute
from .journal import Done
from .sharing import task_count
from .stamps import Stamp

_DEPARTED = "departed.json"
# The listing that all runs share whose inputs are not paths or globs.
_IN_PYTHON = "inputs-in-python.json"


class _Name(NamedTuple):
    """The parts of a listing's file name: "inputs-HASH", and a suffix such as "-2-of-8" or ""."""

    inputs: str
    task: str

    @staticmethod
    def parsed(file: str) -> _Name:
        inputs = re.sub(r"(-\d+-of-\d+)?\.json$", "", file)
        return _Name(inputs, file.removeprefix(inputs).removesuffix(".json"))

    @property
    def file(self) -> str:
        return f"{self.inputs}{self.task}.json"


def listing_name(inputs: Any, task_suffix: str) -> str | None:
    """Names the listing of these inputs. Returns None unless they are all paths or globs."""
    each_input = inputs if isinstance(inputs, list | tuple) else [inputs]
    if not all(isinstance(path, str | os.PathLike) for path in each_input):
        return None
    paths = ascii(sorted(map(absolute, each_input)))
    return f"inputs-{hashlib.sha256(paths.encode()).hexdigest()[:16]}{task_suffix}.json"


@dataclass(frozen=True)
class Listings:
    """A job's folder of listings, which also records the ids that have left the corpus."""

    folder: Path
    write_whole: Callable[[Path, bytes], None]

    def departed(self) -> set[str]:
        """Returns the ids whose inputs have left the corpus."""
        return set(self._read(_DEPARTED))

    def labels(self) -> dict[str, Mapping[str, Any]]:
        """Returns each id's labels, as the latest run that listed it had them."""
        files = sorted(self.folder.glob("inputs-*.json"), key=os.path.getmtime)
        return {name: x for file in files for name, x in self._read(file.name).items()}

    def update(
        self, name: str | None, rows: Mapping[str, Segment], records: Mapping[str, Done]
    ) -> int:
        """Records a run's rows, by id. Returns how many ids have just left the corpus."""
        if name and not (self.folder / name).exists():
            self._follow_move(_Name.parsed(name), rows, records)
        absent, before = records.keys() - rows.keys(), self.departed()
        departed = absent & before
        outdated = self._of_former_splits(_Name.parsed(name)) if name else []
        if absent - departed:
            if name:
                departed |= absent & self._listed_only_by([_Name.parsed(name), *outdated])
            folders = {os.path.dirname(path_of(row)) for row in rows.values()}
            paths = {x: Stamp.parsed(records[x].input).path for x in absent - departed}
            in_these_folders = (
                x for x, path in paths.items() if path and os.path.dirname(path) in folders
            )
            departed |= {x for x in in_these_folders if not os.path.lexists(paths[x])}
        self._write(_DEPARTED, dict.fromkeys(sorted(departed)))
        labels = {x: dict(row.labels) for x, row in rows.items()}
        if name:
            self._write(name, labels)
        else:
            self._write(_IN_PYTHON, self._read(_IN_PYTHON) | labels)
        for listing in outdated:
            (self.folder / listing.file).unlink()
        return len(departed - before)

    def forget(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)

    def _names(self) -> list[_Name]:
        return [_Name.parsed(file.name) for file in self.folder.glob("inputs-*.json")]

    def _ids(self, names: Iterable[_Name]) -> set[str]:
        return {x for name in names for x in self._read(name.file)}

    def _listed_only_by(self, names: list[_Name]) -> set[str]:
        """Returns the ids that these listings have, and that no other listing has.

        Other array tasks' listings count too, because a new shard can move others between tasks.
        """
        return self._ids(names) - self._ids(x for x in self._names() if x not in names)

    def _of_former_splits(self, name: _Name) -> list[_Name]:
        """Returns these inputs' listings from runs with another number of array tasks.

        It returns none until every task of this split has a listing, since one of the missing
        tasks may have any of their ids.
        """
        of_these_inputs = {name} | {x for x in self._names() if x.inputs == name.inputs}
        count = task_count(name.task)
        of_this_split = {x for x in of_these_inputs if task_count(x.task) == count}
        is_complete = len(of_this_split) == count
        return list(of_these_inputs - of_this_split) if is_complete else []

    def _follow_move(
        self, name: _Name, rows: Mapping[str, Segment], records: Mapping[str, Done]
    ) -> None:
        """If the corpus has moved, gives its listings the name of its new paths."""
        listings = {x: self._ids([x]) for x in self._names() if x.inputs != name.inputs}
        if not (closest := _listing_before_move(listings, rows, records)):
            return
        for old in (x for x in listings if x.inputs == closest.inputs):
            new = self.folder / _Name(name.inputs, old.task).file
            if new.exists():
                (self.folder / old.file).unlink()
            else:
                (self.folder / old.file).rename(new)

    def _read(self, name: str) -> dict[str, Any]:
        with suppress(FileNotFoundError):
            return dict(json.loads((self.folder / name).read_bytes()))
        return {}

    def _write(self, name: str, contents: Mapping[str, Any]) -> None:
        path, text = self.folder / name, json.dumps(contents, default=str).encode()
        if not path.exists() or path.read_bytes() != text:
            self.folder.mkdir(exist_ok=True)
            self.write_whole(path, text)


def _listing_before_move(
    listings: Mapping[_Name, set[str]], rows: Mapping[str, Segment], records: Mapping[str, Done]
) -> _Name | None:
    """Returns the name that a moved corpus's listing had before, or None if nothing has moved.

    A listing is named after its inputs' paths, so a moved corpus gets a new name. Its old listing
    is the one whose ids are most like its own, provided that those ids' old files are all gone.
    """

    def overlap(name: _Name) -> float:
        return len(listings[name] & rows.keys()) / (len(listings[name] | rows.keys()) or 1)

    if not listings:
        return None
    closest = max(listings, key=overlap)
    shared_ids = listings[closest] & rows.keys() & records.keys()
    old_paths = [Stamp.parsed(records[x].input).path for x in shared_ids]
    return closest if old_paths and not any(map(os.path.lexists, old_paths)) else None
