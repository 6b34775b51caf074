"""A resumable job over many files."""

from __future__ import annotations

import hashlib
import os
import time
import warnings
import zlib
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from ..aliases import Precision
from ..encoding.encoder import Encoder
from ..encoding.options import EncodeOptions, checked_options, recorded_options
from ..encoding.pipeline import selection_for
from ..encoding.sketch.store import REVISION, open_sketch
from ..engine.internal import Execution, device_name
from ..errors import AuricleWarning, CorpusError
from ..files import cause_of
from ..weights_tools.cache import open_model
from ..weights_tools.sources.source import Source
from .destination import Destination
from .discovery import discover
from .failures import Failure as Failure
from .items import Item, Naming
from .journal import input_stamp, read_journals
from .tables import TableRow, write_table
from .worker import Outcome, embed_items

if TYPE_CHECKING:
    from typing_extensions import Unpack

_Path = str | os.PathLike[str]


@dataclass
class Report:
    """How a run stands. `skipped` were finished already; the seconds count this run's work only.

    `waiting` is the number of other shards' inputs that a table still lacks.
    """

    total: int
    skipped: int
    embedded: int = 0
    failures: list[Failure] = field(default_factory=list)
    failures_file: Path | None = None
    audio_seconds: float = 0.0
    elapsed_seconds: float = 0.0
    waiting: int = 0


def embed(
    inputs: _Path | Iterable[_Path],
    output: _Path,
    *,
    model: _Path = "openai/whisper-base",
    device: str = "auto",
    precision: Precision = "fast",
    threads: int | None = None,
    revision: str | None = None,
    format: str | None = None,
    dtype: str = "float32",
    keep_extension: bool = False,
    keep_path: bool = False,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    ray: str | None = None,
    progress: Callable[[Report], None] | None = None,
    **options: Unpack[EncodeOptions],
) -> Report:
    """Embeds folders, globs, manifests and files into a folder of arrays or a table, resumably.

    A bad file is skipped, and listed in the report. `shard=(i, n)` does one of n parts. `ray` is
    "local" or a cluster's address. `progress` is called after each file. See docs/corpus.md.
    """
    source, execution = Source.parse(model, revision), Execution(device, precision, threads)
    index, shards = _checked_shard(shard)
    target = Destination.checked(
        output, format, dtype, f"-{index}-of-{shards}" if shards > 1 else ""
    )
    if target.is_table and not isinstance(options.get("pool"), str):
        raise ValueError(
            f"{output}: a table needs one vector a file: pool by mean, max, last or stats"
        )
    if ray:
        from . import cluster

        cluster.check_installed()
    else:
        device_name(device)
    naming = Naming(keep_extension, keep_path)
    given = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if any(os.path.realpath(name) == os.path.realpath(output) for name in given if target.is_table):
        raise ValueError(f"{output}: is also an input")
    items = discover(given, naming)
    target.check_ids(items)
    has_segment = options.get("start") is not None or options.get("end") is not None
    if has_segment and any(item.start is not None or item.end is not None for item in items):
        raise ValueError("start and end cannot be given for a manifest that has its own segments")
    mine = [item for item in items if zlib.crc32(os.fsencode(item.id)) % shards == index]

    with closing(open_model(source)) as file:
        checked = checked_options(file, options)
        if checked["padding"] == "sketch":
            # Before anything is recorded or any worker starts, since the model may be refused.
            open_sketch(source.name, file, threads)
        digest = file.digest(selection_for(file.model, checked).names)
        # All that decides the results. Devices and threads do not, beyond the accuracy budget.
        settings = {
            "model_sha256": digest,
            "precision": precision,
            **recorded_options(file, checked),
            "format": target.format,
            "dtype": target.dtype,
            **asdict(naming),
            **({"sketch_revision": REVISION} if checked["padding"] == "sketch" else {}),
        }
        defaults = recorded_options(file, {}) | asdict(Naming())

        def outcomes(pending: Sequence[Item]) -> Generator[Outcome, None, None]:
            if ray:
                assignment = cluster.Assignment(source, digest, execution, checked, target)
                yield from cluster.embed_items(ray, assignment, pending)
                return
            with Encoder(source, execution, file) as encoder:
                yield from embed_items(encoder, checked, target, pending)

        try:
            with target.claimed(source.name, settings, defaults, items, overwrite):
                pending = mine if overwrite else _unfinished(target, mine)
                report = Report(len(mine), len(mine) - len(pending))
                with closing(outcomes(pending)) as results:
                    _follow(results if pending else (), report, target, progress)
                _check_accounts(report, target)
                if target.is_table:
                    report.waiting = _assemble_table(target, items)
                return report
        except OSError as error:
            raise CorpusError(
                f"{output}: cannot be written: {cause_of(error)}; what was finished is kept"
            ) from None


def _checked_shard(shard: tuple[int, int] | None) -> tuple[int, int]:
    if shard is not None and [type(number) for number in shard] != [int, int]:
        raise TypeError(f"shard must be two integers, such as (3, 8), got {shard!r}")
    index, shards = shard or (0, 1)
    if not 0 <= index <= shards or shards < 1:
        raise ValueError(f"there is no shard {index} of {shards}")
    # Schedulers count from 0 or from 1. Either way, every part is done once.
    return index % shards, shards


def _unfinished(target: Destination, items: Sequence[Item]) -> list[Item]:
    done = read_journals(target.state)
    pending = [
        item for item in items if not target.holds(item, input_stamp(item), done.get(item.id))
    ]
    target.check_is_free(pending, done)
    return pending


def _follow(
    outcomes: Iterable[Outcome],
    report: Report,
    target: Destination,
    progress: Callable[[Report], None] | None,
) -> None:
    started = time.monotonic()
    target.failures.forget(target.shard)
    try:
        for item, seconds, error in outcomes:
            if error:
                report.failures.append(Failure(*item, error))
            else:
                report.embedded += 1
            report.audio_seconds += seconds
            report.elapsed_seconds = time.monotonic() - started
            if progress:
                progress(report)
    finally:
        if report.failures:
            report.failures_file = target.failures.write(target.shard, report.failures)


def _check_accounts(report: Report, target: Destination) -> None:
    if (counted := report.embedded + report.skipped + len(report.failures)) < report.total:
        raise CorpusError(
            f"{target.path}: the job stopped with {report.total - counted:,} inputs not done; "
            "what was finished is kept"
        )


def _assemble_table(target: Destination, items: Sequence[Item]) -> int:
    """Writes the table once every input is done or has failed. Returns how many are not."""
    with target.shared_lock():
        records = read_journals(target.state)
        finished = [i for i in items if target.holds(i, input_stamp(i), records.get(i.id))]
        settled = {item.id for item in finished} | target.failures.ids()
        waiting = sum(item.id not in settled for item in items) if target.shard else 0
        if waiting:
            return waiting
        if not finished:
            _warn(f"{target.path}: no input succeeded, so it was not written")
            return 0
        if changed := sum(item.id not in settled for item in items):
            _warn(
                f"{target.path}: lacks {changed:,} inputs that changed meanwhile; run the job again"
            )

        # Writing a large table again would be most of the time that a resumed job takes.
        contents = hashlib.sha256()
        for item in finished:
            contents.update(os.fsencode(f"{item.id} {records[item.id].time}\n"))
        note = target.state / "table.txt"
        if not note.exists() or note.read_text() != _table_stamp(target, contents.hexdigest()):
            rows = [TableRow(item.id, item.path, records[item.id].seconds) for item in finished]
            if others := len(records.keys() - {item.id for item in items}):
                _warn(
                    f"{target.path}: holds this run's inputs only, not {others:,} embedded before"
                )
            with target.replacing(target.path) as file:
                write_table(
                    file, target.format, rows, lambda n: records[rows[n].id].vector(target.dtype)
                )
            note.write_text(_table_stamp(target, contents.hexdigest()))
        return 0


def _warn(message: str) -> None:
    warnings.warn(message, AuricleWarning, stacklevel=2)


def _table_stamp(target: Destination, contents: str) -> str:
    return f"{contents} {input_stamp(Item('', str(target.path)))!a}"
