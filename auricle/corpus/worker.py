"""Embeds items and stores the results: the same code on one machine and in each Ray actor."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ..aliases import Floats
from ..encoding.encoder import Encoder, pieces_of_each
from ..encoding.options import EncodeOptions
from ..encoding.pipeline import Input
from ..errors import Abandoned, AuricleError, CorpusError, DeviceError, ModelError, is_out_of_memory
from ..files import cause_of
from .array_files import cast_to, write_array
from .destination import Destination
from .items import Item
from .journal import Journal, input_stamp

# With these, the next file would fail in the same way.
_DISK_FAILURES = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


class Outcome(NamedTuple):
    item: Item
    seconds: float
    error: str | None = None


def embed_items(
    encoder: Encoder, options: EncodeOptions, destination: Destination, items: Sequence[Item]
) -> Iterator[Outcome]:
    """The model computes one batch while this thread writes the last and decodes the next."""
    started: deque[tuple[str, Input]] = deque()

    def start(item: Item) -> Input:
        is_segment = item.start is not None or item.end is not None
        given = Input(item.path, {"start": item.start, "end": item.end} if is_segment else {})
        # Stamped before it is read, so that a change meanwhile shows on the next run.
        started.append((input_stamp(item), given))
        return given

    with closing(Journal(destination.state)) as journal:
        results = pieces_of_each(encoder, map(start, items), options)
        for item, pieces in zip(items, results, strict=True):
            stamp, given = started.popleft() if started else ("", None)
            # An exception can strike between taking an input and starting it.
            if given is None or given.audio is not item.path:
                raise Abandoned(f"{item.path}: was not begun; run the job again")
            try:
                if destination.is_table:
                    vector = cast_to(next(pieces), destination.dtype)
                    journal.add(item, stamp, given.seconds, 0, vector)
                else:
                    size = _write(destination, item, pieces, journal)
                    journal.add(item, stamp, given.seconds, size)
                outcome = Outcome(item, given.seconds)
            except (Abandoned, DeviceError, ModelError):
                raise
            except Exception as error:
                if isinstance(error, OSError) and error.errno in _DISK_FAILURES:
                    raise
                outcome = Outcome(item, 0.0, _message(item, error))
            yield outcome


def _write(destination: Destination, item: Item, pieces: Iterator[Floats], journal: Journal) -> int:
    path = Path(destination.path_for(item.id))
    if not destination.is_inside(path.parent):
        raise CorpusError(f"{item.path}: {path.parent} is a link out of the output folder")
    with destination.replacing(path) as file:
        write_array(file, pieces, destination.format, destination.dtype, destination.state)
        path.parent.mkdir(parents=True, exist_ok=True)
        # If a kill comes just after the rename, the next run must know that the file is its own.
        journal.add(item, "", 0.0, 0)
        return file.tell()


def _message(item: Item, error: Exception) -> str:
    if is_out_of_memory(error):
        return f"{item.path}: out of memory"
    if isinstance(error, OSError) and error.errno:
        return f"{item.path}: its output cannot be written: {cause_of(error)}"
    text = str(error) if isinstance(error, AuricleError) else f"{type(error).__name__}: {error}"
    return text if text.startswith(item.path) else f"{item.path}: {text}"
