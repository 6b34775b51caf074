"""The lists of inputs that failed. One lies beside the results, unless the user has that name."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_NAME = r"failures(?:-\d+-of-(?P<shards>\d+))?\.jsonl"


class Failure(NamedTuple):
    id: str
    path: str
    start: float | None
    end: float | None
    error: str


class FailureList(NamedTuple):
    """`shards` is the number of parts in the split that wrote it."""

    path: Path
    shards: int
    ids: set[str]


def as_text(failures: Iterable[Failure]) -> bytes:
    return "".join(sorted(json.dumps(failure._asdict()) + "\n" for failure in failures)).encode()


def lists_in(folder: Path, prefix: str = "") -> list[FailureList]:
    """Those that a job wrote, going by their names and by every line."""
    found = []
    for path in folder.iterdir():
        if (named := re.fullmatch(re.escape(prefix) + _NAME, path.name)) and (ids := _ids(path)):
            found.append(FailureList(path, int(named["shards"] or 1), ids))
    return found


def _ids(path: Path) -> set[str]:
    if path.is_symlink() or not path.is_file():
        return set()
    try:
        with path.open("rb") as file:
            return {Failure(**json.loads(line)).id for line in file}
    except (OSError, ValueError, TypeError, RecursionError):
        return set()
