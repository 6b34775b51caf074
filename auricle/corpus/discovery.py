"""Turns folders, globs, manifests and files into a job's items."""

from __future__ import annotations

import glob
import os
import warnings
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from ..errors import AuricleWarning, CorpusError
from ..files import absolute, cause_of
from .items import Item, Naming, distinct
from .manifests import MANIFEST_SUFFIXES, Row, read_manifest

AUDIO_SUFFIXES = frozenset(
    f".{suffix}"
    for suffix in (
        "3g2 3gp 3gpp aac ac3 aif aifc aiff amr ape asf au avi awb bwf caf dts eac3 flac flv "
        "m4a m4b m4v mka mkv mov mp2 mp3 mp4 mpeg mpg mpga mts oga ogg ogv opus rf64 snd sph "
        "spx tta voc w64 wav wave weba webm wma wmv wv "
    ).split()
)


def discover(inputs: Iterable[str | os.PathLike[str]], naming: Naming) -> list[Item]:
    items = distinct(item for given in inputs for item in _items(os.fspath(given), naming))
    # Some missing files are failures to report. Nothing but missing files is a mistake.
    if not any(os.path.lexists(item.path) for item in items):
        problem = (
            f"{items[0].path}: there is no such file or folder" if items else "there are no inputs"
        )
        raise CorpusError(problem + (", nor is any other input there" if len(items) > 1 else ""))
    return items


def item_of(row: Row, manifest: str | Path, naming: Naming) -> Item:
    item = naming.item(row.path, os.path.dirname(absolute(manifest)), row.start, row.end)
    return item._replace(id=row.id) if row.id else item


def is_single_file(given: str) -> bool:
    """Whether this could name one audio file, present or not."""
    return not (os.path.isdir(given) or _is_manifest(given))


def is_glob(given: str) -> bool:
    return glob.has_magic(given) and not os.path.lexists(given)


def _is_manifest(given: str) -> bool:
    return given.lower().endswith(MANIFEST_SUFFIXES)


def _items(given: str, naming: Naming) -> list[Item]:
    path = absolute(given)
    if os.path.isdir(given):
        found = [naming.item(file, path) for file in _walk(path) if _is_audio(file)]
    elif is_glob(given):
        found = list(_matches(given, naming))
    elif _is_manifest(given):
        found = [item_of(row, path, naming) for row in read_manifest(Path(given))]
    else:
        found = [naming.item(path, os.path.dirname(path))]
    if not found:
        raise CorpusError(f"{given}: has no audio files")
    return found


def _is_audio(path: str) -> bool:
    # macOS leaves a ._ file beside each one that it copies to another file system.
    is_litter = os.path.basename(path).startswith("._")
    return not is_litter and os.path.splitext(path)[1].lower() in AUDIO_SUFFIXES


def _walk(root: str, depth: float = float("inf")) -> Iterator[str]:
    """Every file, in order. Linked folders come last, so that a file keeps its real name."""
    seen: set[tuple[int, int]] = set()
    real = [(root, 0)]
    linked: list[tuple[str, int]] = []
    while real or linked:
        folder, level = real.pop() if real else linked.pop(0)
        try:
            status = os.stat(folder)
            if (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            problem = f"{folder}: cannot be listed: {cause_of(error)}"
            if folder == root:
                raise CorpusError(problem) from None
            warnings.warn(f"{problem}; skipping it", AuricleWarning, stacklevel=2)
            continue
        below: list[tuple[str, int]] = []
        for entry in entries:
            is_link = entry.is_symlink()
            if os.path.isdir(entry) if is_link else entry.is_dir():
                # A link to a folder above the root is a loop, and would take in its other files.
                is_above = is_link and Path(root).resolve().is_relative_to(os.path.realpath(entry))
                if level < depth and not is_above and not entry.name.startswith("."):
                    (linked if is_link else below).append((entry.path, level + 1))
            # A broken link is kept, to be reported. A pipe would hang the job.
            elif is_link or entry.is_file():
                yield entry.path
        real.extend(reversed(below))


def _matches(pattern: str, naming: Naming) -> Iterator[Item]:
    """The library's recursive glob follows link loops, so this filters the walk instead."""
    parts = Path(os.path.expanduser(pattern)).parts
    fixed: list[str] = []
    for part in parts[:-1]:
        if is_glob(str(Path(*fixed, part))) and glob.has_magic(part):
            break
        fixed.append(part)
    root, wanted = absolute(Path(*fixed)), parts[len(fixed) :]
    # A pattern that names an extension is taken at its word.
    any_suffix = not glob.has_magic(os.path.splitext(wanted[-1])[1] or "*")
    for path in _walk(root, float("inf") if "**" in wanted else len(wanted) - 1):
        named = any_suffix and not os.path.basename(path).startswith("._")
        if (named or _is_audio(path)) and _fits(Path(path).relative_to(root).parts, wanted):
            if _is_manifest(path):
                yield from _items(path, naming)
            else:
                yield naming.item(path, root)


def _fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatch(parts[0].lower(), pattern[0].lower()) and _fits(parts[1:], pattern[1:])
