"""A job's output, and the state folder that lets it resume. The format is in __init__.py.

The job's `record` is job.json, which holds its settings. `records`, in the plural, are the
journal's lines by id.
"""

from __future__ import annotations

import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from ..audio.segment import Segment, Unreadable, name_of, path_of
from ..errors import AuricleWarning, CorpusError
from ..files import STATE_FOLDER, absolute, leads_outside, partial_file, replacing
from ..lists.parquet_file import check_has_pyarrow
from ..locks import is_held, lock_at
from ..wording import option
from .array_files import ARRAY_FORMATS, DTYPES
from .failures import FailureLists
from .journal import Done, delete_journals, read_journals
from .listings import Listings
from .sharing import task_count
from .stamps import Stamp
from .tables import TABLE_FORMATS

FORMAT_VERSION = 1
# An output with one of these endings was meant as a file, and should not become a folder.
_FILE_SUFFIXES = "bin csv gz h5 hdf5 json mat npy pickle pkl pt pth safetensors tsv txt wav zip"
# Adds the settings that an older Auricle did not record: see `resuming.upgraded_settings`.
_Upgrade = Callable[[Mapping[str, Any]], dict[str, Any]]


@dataclass(frozen=True)
class Destination:
    """A job's output: a folder of arrays, or one table.

    A job that is split with `shard` runs as several "array tasks", as Slurm calls them. `task` is
    the suffix of this one's file names, such as "-2-of-8". It is "" for a job that is not split.
    """

    path: Path
    format: str
    dtype: str
    task: str = ""

    @staticmethod
    def checked(
        output: str | os.PathLike[str], format: str | None, dtype: str, task: str
    ) -> Destination:
        """Decides whether the output is a table or a folder, and checks the format and dtype."""
        path = Path(absolute(output))
        is_folder = path.is_dir() or os.fspath(output).endswith(("/", os.sep))
        suffix = "" if is_folder else path.suffix.lower()[1:]
        if dtype not in DTYPES:
            raise ValueError(f"{option('dtype')} must be {' or '.join(DTYPES)}, got {dtype!r}")
        if suffix in TABLE_FORMATS and format in (None, suffix):
            if suffix == "parquet":
                check_has_pyarrow()
            return Destination(path, suffix, dtype, task)
        if suffix in TABLE_FORMATS:
            raise ValueError(
                f"{output}: is named as a .{suffix} table, but {option('format', format)} was "
                f"given; leave out {option('format')}, or name a folder"
            )
        if format not in (None, *ARRAY_FORMATS):
            raise ValueError(
                f"{output}: a folder's {option('format')} must be {' or '.join(ARRAY_FORMATS)}, "
                f"got {format!r}; for a table, give the output that ending"
            )
        if suffix in _FILE_SUFFIXES.split():
            raise ValueError(
                f"{output}: features go to a folder, or pooled to a table ending in "
                f".{', .'.join(TABLE_FORMATS)}; only the command, given one input, writes a lone "
                ".npy or .safetensors file"
            )
        return Destination(path, format or "npy", dtype, task)

    @property
    def is_table(self) -> bool:
        return self.format in TABLE_FORMATS

    @property
    def state(self) -> Path:
        return Path(f"{self.path}{STATE_FOLDER}") if self.is_table else self.path / STATE_FOLDER

    @property
    def record(self) -> Path:
        return self.state / "job.json"

    @property
    def codebook(self) -> Path:
        return self.state / "codebook.npy"

    @property
    def table_note(self) -> Path:
        return self.state / "table.txt"

    @property
    def table_checksums(self) -> Path:
        return self.state / "table-checksums.txt"

    @property
    def listings(self) -> Listings:
        return Listings(self.state / "listings", self.write_whole)

    @property
    def failures(self) -> FailureLists:
        beside = (self.path.parent, f"{self.path.name}.") if self.is_table else (self.path, "")
        return FailureLists(self.state / "failures", *beside, self.write_whole)

    def path_for(self, name: str) -> str:
        return f"{self.path}{os.sep}{name}.{self.format}"

    def contains(self, folder: str | Path) -> bool:
        """Tells whether a folder is inside the output once links are resolved."""
        return Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(self.path))

    def holds(self, name: str, done: Done) -> bool:
        """Tells whether a result's file still has its recorded size. Always true for a table."""
        try:
            return self.is_table or os.stat(self.path_for(name)).st_size == done.size
        except (OSError, ValueError):
            return False

    def replacing(self, path: Path) -> AbstractContextManager[BinaryIO]:
        """Opens a file that replaces `path` atomically when the block ends.

        The partial file is in the state folder, so the next run can delete it after a kill.
        """
        return replacing(path, partial_file(self.state, f"run{self.task}.{os.urandom(8).hex()}"))

    @contextmanager
    def claimed(
        self,
        record: Mapping[str, Any],
        upgraded: _Upgrade,
        segments: Iterable[Segment],
        overwrite: bool,
    ) -> Iterator[None]:
        """Checks and records the job's settings, then holds this run's lock during the block.

        The lock tells other runs that the settings are in use.
        """
        self.state.mkdir(parents=True, exist_ok=True)
        lock = lock_at(self.state / f"run{self.task}")
        try:
            with self.state_lock():
                if is_held(lock):
                    raise CorpusError(
                        f"{self.path}: another run is writing to it; wait for that run, or split "
                        f"the job with {option('shard')}"
                    )
                self._check_and_write_record(record, upgraded, segments, overwrite)
                # With a different number of array tasks, two runs would write some of the same ids.
                if any(task_count(name) != task_count(self.task) for name in self._running()):
                    raise CorpusError(
                        f"{self.path}: another run is writing to it, with another number of array "
                        f"tasks in {option('shard')}; use the same number, or wait for that run"
                    )
                lock.acquire()
            self._delete_partial_files()
            yield
            self._delete_partial_files()
        finally:
            lock.release()

    def state_lock(self) -> AbstractContextManager[Any]:
        """Returns the lock that all of a job's runs take to change the state that they share."""
        return lock_at(self.state / "job")

    def check_ids(self, segments: Iterable[Segment]) -> None:
        """Refuses an id whose file would be outside the output folder, or in the state folder."""
        for segment in segments:
            if leads_outside(str(segment.id)) and not isinstance(segment.audio, Unreadable):
                raise CorpusError(
                    f"the id {segment.id!r} of {name_of(segment)} would lead outside the "
                    "output folder; give it an id that is a relative path without '..'"
                )

    def check_is_free(
        self, segments: Iterable[Segment], records: Mapping[str, Done], has_moved: bool = False
    ) -> None:
        """Refuses to replace a file that no job wrote, or another input's result.

        `has_moved` says that the corpus is known to be in a new place.
        """
        if self.is_table:
            return
        for segment in segments:
            file = self.path_for(name := str(segment.id))
            if isinstance(segment.audio, Unreadable) or not os.path.lexists(file):
                continue
            if not (done := records.get(name)):
                raise _not_ours(file)
            other, own = Stamp.parsed(done.input).path, path_of(segment)
            if other in ("", own):
                continue
            # A missing file may only be on a disk that is not mounted. It has been replaced by this
            # input if both are in one folder, or if the whole corpus has moved.
            may_take_its_place = has_moved or os.path.dirname(other) == os.path.dirname(own)
            if os.path.exists(other) or not may_take_its_place:
                raise CorpusError(
                    f"{file}: holds the features of {other}, not {name_of(segment)}; choose "
                    "another output, delete that file, or replace all results with "
                    + option("overwrite", True)
                )

    def _check_and_write_record(
        self,
        record: Mapping[str, Any],
        upgraded: _Upgrade,
        segments: Iterable[Segment],
        overwrite: bool,
    ) -> None:
        """Writes the job's record, after checking its settings against any that were recorded."""
        model, settings = record["model"], record["settings"]
        text = json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2).encode()
        if recorded := self.recorded():
            recorded["settings"] = upgraded(recorded["settings"])
        self.failures.start(is_new_job=recorded is None)
        if recorded is None and not overwrite:
            self.check_is_free(segments, {})
            if self.is_table and os.path.lexists(self.path):
                raise _not_ours(str(self.path))
        if recorded and recorded["settings"] == settings:
            # The model's location may have changed. A record without one is left as it is.
            if "location" in recorded and self.record.read_bytes() != text:
                self.write_whole(self.record, text)
            return
        if recorded and not overwrite:
            raise CorpusError(
                f"{self.path}: was made with {_differences(recorded, model, settings)}; "
                f"choose another output, or replace its results with {option('overwrite', True)}"
            )
        if self._running():
            raise CorpusError(
                f"{self.path}: a run with other settings is still writing to it; "
                "stop that one, or wait for it"
            )
        self._delete_results(recorded)
        self.write_whole(self.record, text)

    def _running(self) -> list[str]:
        """Returns the names of the locks that are held by runs in progress."""
        return [lock.stem for lock in self.state.glob("run*.l*") if is_held(lock_at(lock))]

    def write_whole(self, path: Path, data: bytes) -> None:
        """Writes a file atomically, so that it is never seen half written."""
        with self.replacing(path) as file:
            file.write(data)

    def _delete_partial_files(self) -> None:
        for partial in self.state.glob(partial_file(self.state, f"run{self.task}.*").name):
            partial.unlink(missing_ok=True)

    def recorded(self) -> dict[str, Any] | None:
        """Returns the contents of job.json, or None if no job has written here."""
        try:
            text = self.record.read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None
        complaint = f"{self.record}: is damaged; delete it and use {option('overwrite', True)}"
        return parsed_record(text, self.path, complaint)

    def _delete_results(self, recorded: Mapping[str, Any] | None) -> None:
        """Deletes the results of the earlier settings, so that old and new results never mix."""
        # If a damaged job.json was deleted, the journal still lists the earlier results.
        old_format = recorded["settings"]["format"] if recorded else self.format
        if self.is_table:
            for path in (self.path, self.table_note, self.table_checksums):
                path.unlink(missing_ok=True)
        elif old_format in ARRAY_FORMATS:
            old = Destination(self.path, old_format, self.dtype)
            for name, done in read_journals(self.state).items():
                file = old.path_for(name)
                with suppress(FileNotFoundError, ValueError):
                    if done.input and os.lstat(file).st_size != done.size:
                        message = f"{file}: was changed after the job wrote it, so is not deleted"
                        warnings.warn(message, AuricleWarning, stacklevel=2)
                    elif self.contains(os.path.dirname(file)):
                        os.unlink(file)
        delete_journals(self.state)
        self.failures.forget()
        self.listings.forget()


def parsed_record(text: bytes, output: Path, complaint: str) -> dict[str, Any]:
    """Parses job.json, or a table's copy of it. `complaint` is the message if it is damaged."""
    try:
        record: dict[str, Any] = json.loads(text)
        is_newer = record["format_version"] > FORMAT_VERSION
        if "format" not in record["settings"]:
            raise KeyError("format")
    except (ValueError, KeyError, TypeError):
        raise CorpusError(complaint) from None
    if is_newer:
        raise CorpusError(f"{output}: was written by a newer Auricle; upgrade to resume or read it")
    return record


def _not_ours(file: str) -> CorpusError:
    return CorpusError(
        f"{file}: exists, and no job is recorded as having written it; choose another output, "
        f"or replace it with {option('overwrite', True)}"
    )


def _differences(recorded: Mapping[str, Any], model: str, settings: Mapping[str, Any]) -> str:
    """Describes each setting that differs from the recorded job's."""
    before = recorded["settings"]

    def describe(key: str) -> str:
        then, now = before.get(key), settings.get(key)
        if key == "model_sha256":
            return f"the model {recorded.get('model')} ({then!s:.12}), not {model} ({now!s:.12})"
        return f"{key}={then!r:.80}, " + (
            f"not {now!r:.80}" if key in settings else "a setting of a newer Auricle"
        )

    keys = [key for key in {**settings, **before} if before.get(key, ...) != settings.get(key, ...)]
    # The weights' digest covers the head only if `head` is set. So if `head` differs, the digests
    # differ even for the same model, and are not mentioned.
    return "; ".join(describe(key) for key in keys if key != "model_sha256" or "head" not in keys)
