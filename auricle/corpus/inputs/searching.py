"""Finds files in folders and by globs, and tells which of them are audio."""

from __future__ import annotations

import glob
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from pathlib import Path

from ...audio.opening import description_of
from ...errors import AuricleWarning, CorpusError
from ...files import absolute, cause_of


def _suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


# These lose their extension in an id, come what may: jobs of the first release depend on it.
COMMON_SUFFIXES = _suffixes(
    "3g2 3gp 3gpp aac ac3 aif aifc aiff amr ape asf au avi awb bwf caf dts eac3 flac flv "
    "m4a m4b m4v mka mkv mov mp2 mp3 mp4 mpeg mpg mpga mts oga ogg ogv opus rf64 snd sph "
    "spx tta voc w64 wav wave weba webm wma wmv wv"
)
AUDIO_SUFFIXES = COMMON_SUFFIXES | _suffixes(
    "adts dsf dss f4a f4v m2t m2ts m4r mpc mxf nist oma qcp ra rmvb shn tak thd vob wv1 wv2 xwma"
)
# What lies beside audio in great numbers, and copies of it that are unfinished or put aside.
_OTHER_SUFFIXES = _suffixes(
    "bak crdownload csv json jsonl lab npy npz old orig part partial pt rttm safetensors textgrid "
    "tmp tsv txt"
)
_MISSES_ALLOWED = 100


def audio_among(paths: Iterable[str]) -> Iterator[str]:
    """A file with a known extension counts even if it is damaged. Any other is looked into."""
    misses, has_hit = Counter[str](), {""}
    for path in paths:
        name = os.path.basename(path)
        suffix = os.path.splitext(name)[1].lower()
        # macOS leaves a ._ file beside each one that it copies to another file system.
        if suffix in AUDIO_SUFFIXES and not name.startswith("._"):
            yield path
        elif not name.startswith(".") and not name.endswith("~") and suffix not in _OTHER_SUFFIXES:
            if suffix not in has_hit and misses[suffix] >= _MISSES_ALLOWED:
                continue
            if description_of(path):
                has_hit.add(suffix)
                yield path
            else:
                misses[suffix] += 1


def is_glob(given: str) -> bool:
    return glob.has_magic(given) and not os.path.lexists(given)


def names_an_extension(pattern: str) -> bool:
    return not glob.has_magic(os.path.splitext(pattern)[1] or "*")


def matches(pattern: str) -> tuple[str, list[str]]:
    """A glob's fixed part, and its files. The library's recursive glob follows link loops."""
    parts = Path(os.path.expanduser(pattern)).parts
    fixed: list[str] = []
    for part in parts[:-1]:
        if is_glob(str(Path(*fixed, part))) and glob.has_magic(part):
            break
        fixed.append(part)
    root, wanted = absolute(Path(*fixed)), parts[len(fixed) :]
    paths = walk(root, float("inf") if "**" in wanted else len(wanted) - 1)
    found = (path for path in paths if _fits(Path(path).relative_to(root).parts, wanted))
    return root, [path for path in found if not os.path.basename(path).startswith("._")]


def walk(root: str, depth: float = float("inf")) -> Iterator[str]:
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


def _fits(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not parts or not pattern:
        return not parts and set(pattern) <= {"**"}
    if pattern[0] == "**":
        return _fits(parts, pattern[1:]) or _fits(parts[1:], pattern)
    return fnmatch(parts[0].lower(), pattern[0].lower()) and _fits(parts[1:], pattern[1:])
