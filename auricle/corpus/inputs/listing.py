"""A file that lists audio, and the rows that every kind of list comes down to."""

from __future__ import annotations

import filecmp
import gzip
import json
import os
import re
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

from ...audio import SAMPLE_RATE
from ...audio.opening import description_of
from ...encoding.quantities import checked_segment
from ...errors import AuricleWarning, CorpusError
from ...files import absolute, cause_of
from ..items import Member

if TYPE_CHECKING:
    from ...audio.decoding import Description

MAX_MANIFEST_BYTES = 2 << 30
# SpeechBrain's lists leave the folder to be filled in.
_PLACEHOLDER = re.compile(r"^(\$data_(root|folder)|\{data_(root|folder)\})[/\\]*")

Cells = Mapping[str, Any]
Record = tuple[int, Cells]  # with its line


class Row(NamedTuple):
    """`path` is absolute, and with no `id` the row is named by its path from `folder`.

    `cells` are its other columns, by heading. A `problem` makes this row fail, and no other.
    """

    path: str
    folder: str
    id: str | None = None
    start: float | None = None
    end: float | None = None
    channel: int | None = None
    cells: Cells = MappingProxyType({})
    member: Member | None = None
    problem: str | None = None

    def cut(self, start: Any, end: Any) -> Row:
        """Toolkits do write segments of no length, and one is no reason to refuse the rest."""
        if isinstance(start, int | float) and end is not None and 0 <= start <= end < start + 1e-4:
            return self._replace(
                start=start, end=end, problem=f"the segment at {start:g} s is empty"
            )
        start, end = checked_segment(start, end)
        return self._replace(start=start, end=end)


@dataclass(frozen=True)
class Reading:
    """How a job reads all its lists. Only a table has a use for their other columns."""

    root: str | None = None
    columns: Mapping[str, str | int] = field(default_factory=dict)
    track: int | None = None
    keeps_cells: bool = True
    # Asking may open the model, so few lists do.
    model_rate: Callable[[], int] = lambda: SAMPLE_RATE
    # The files in the folders where annotations have looked for their audio.
    audio_by_name: dict[object, dict[str, list[str]]] = field(default_factory=dict)


class Listing:
    """`top` is the folder that it was found from: its own, or the fixed part of a glob."""

    def __init__(self, file: str | Path, reading: Reading, top: str | None = None) -> None:
        self.file, self.reading = Path(file), reading
        self.folder = os.path.dirname(absolute(file))
        self.top = top or self.folder
        self.name = self.file.name.lower().removesuffix(".gz")
        self._descriptions: dict[str, Description | None] = {}
        # A linked manifest's paths may start from either place: git-annex needs the link's.
        self._linked = [os.path.dirname(os.path.realpath(file))] if os.path.islink(file) else []

    @cached_property
    def text(self) -> str:
        opener = gzip.open if self.file.name.lower().endswith(".gz") else open
        try:
            is_too_large, data = self.file.stat().st_size > MAX_MANIFEST_BYTES, bytearray()
            with opener(self.file, "rb") as file:
                while not is_too_large and (more := file.read(1 << 20)):
                    data += more
                    is_too_large = len(data) > MAX_MANIFEST_BYTES
            if is_too_large:
                raise self.error(f"is over the limit of {MAX_MANIFEST_BYTES >> 30} GiB")
            text = data.decode(json.detect_encoding(data))
            return text.replace("\r\n", "\n").replace("\r", "\n")
        except (OSError, EOFError, zlib.error) as error:
            raise self.error(cause_of(error)) from None
        except UnicodeError as error:
            raise self.error(f"is not Unicode text; save it as UTF-8 ({error})") from None

    def all_lines(self) -> Iterator[str]:
        """With their ends. `io.StringIO` would copy the text, at four bytes a character."""
        return (line[0] for line in re.finditer(r".*\n|.+", self.text))

    def lines(self) -> Iterator[tuple[int, str]]:
        """Those that are not blank, with their numbers."""
        numbered = enumerate(self.all_lines(), 1)
        return ((number, line.strip()) for number, line in numbered if not line.isspace())

    def row(self, written: Any, elsewhere: Sequence[str] = ()) -> Row:
        """The whole of the file at this path, which may also start from a folder `elsewhere`."""
        if not written or not isinstance(written, str) or "\0" in written:
            raise ValueError("there is no path")
        os.fsencode(written)
        written, own = os.path.expanduser(_PLACEHOLDER.sub("", written)), self.start_of_paths
        places = [(own, own), *((folder, folder) for folder in elsewhere)]
        places += [] if self.reading.root else [(folder, own) for folder in self._linked]
        if os.path.isabs(written):
            places = places[:1]
        rows = [Row(_joined(start, written), folder) for start, folder in places]
        found = [row for row in rows if os.path.exists(row.path)] if len(rows) > 1 else []
        for other in found[1:]:
            if other.path != found[0].path and not filecmp.cmp(found[0].path, other.path):
                raise ValueError(
                    f"its path could be {found[0].path} or {other.path}; say which with --root"
                )
        return (found or rows)[0]

    @property
    def start_of_paths(self) -> str:
        return self.reading.root or self.folder

    @property
    def working_folder(self) -> list[str]:
        """Where many toolkits' relative paths start, unless --root says otherwise."""
        return [] if self.reading.root else [os.getcwd()]

    def description(self, path: str) -> Description | None:
        if path not in self._descriptions:
            self._descriptions[path] = description_of(path, self.reading.track)
        return self._descriptions[path]

    @contextmanager
    def at(self, line: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, OverflowError) as error:
            raise CorpusError(f"{self.file}, line {line}: {error}") from None

    def error(self, message: str) -> CorpusError:
        return CorpusError(f"{self.file}: {message}")

    def warn(self, message: str) -> None:
        warnings.warn(f"{self.file}: {message}", AuricleWarning, stacklevel=2)


def _joined(folder: str, written: str) -> str:
    path = os.path.join(folder, written)
    return absolute(path.replace("\\", "/") if "\\" in path and not os.path.exists(path) else path)
