"""RTTM files and Praat's TextGrids. They name no path: their audio is found by its name."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

from .channels import channel_in
from .listing import Listing, Row
from .searching import AUDIO_SUFFIXES, walk
from .times import number_in

# In both of its forms, a TextGrid is texts, and numbers that stand alone. The rest is comment.
_PRAAT_TOKEN = re.compile(
    r'"(?P<text>(?:[^"]|"")*)"|!.*|(?<!\S)(?P<number>[-+]?[\d.][-+\d.,eE]*)(?!\S)|\[[^\]\n]*\]'
)


def rttm_rows(listing: Listing) -> Iterator[Row]:
    """Channels count from 1, and most tools write 1 whatever the recording has."""
    turns, channels_of = [], defaultdict(set)
    for number, line in listing.lines():
        fields = line.split()
        with listing.at(number):
            if re.match(r"SPEAKER\b", line, re.I):
                if len(fields) < 8:
                    raise ValueError("expected at least 8 fields, with spaces or tabs between")
                start, duration = (number_in(field, "the time", ".") for field in fields[3:5])
                channel = None if fields[2].upper() == "<NA>" else channel_in(fields[2])
                # A letter counts as its number would.
                channel = channel + 1 if channel is not None and fields[2].isalpha() else channel
                channels_of[fields[1]].add(channel)
                turns.append((number, fields, start, round(start + duration, 6), channel))
    is_only_one = len(channels_of) == 1
    files = {name: _audio_named(listing, name, is_only_one) for name in channels_of}
    for number, fields, start, end, channel in turns:
        used = channels_of[fields[1]] - {None}
        own = None if channel is None or used in ({0}, {1}) else channel - (0 not in used)
        with listing.at(number):
            row = files[fields[1]].cut(start, end)
        yield row._replace(channel=own, cells={"speaker": fields[7]})


def textgrid_rows(listing: Listing) -> Iterator[Row]:
    """A row for each interval that has a text, in every tier."""
    file = _audio_named(listing, PurePath(listing.file.name.removesuffix(".gz")).stem, False)
    for line, tier, start, end, text in _intervals(listing):
        with listing.at(line):
            row = file.cut(start, end)
        yield row._replace(cells={"tier": tier, "text": text})


def _intervals(listing: Listing) -> Iterator[tuple[int, str, float, float, str]]:
    """praatio would drop a minus sign, and say nothing of a file that is cut off."""
    tokens = (token for token in _PRAAT_TOKEN.finditer(listing.text) if token.lastgroup)
    line, position = 1, 0

    def take(*kinds: str) -> Iterator[Any]:
        nonlocal line, position
        for kind in kinds:
            if token := next(tokens, None):
                line += listing.text.count("\n", position, token.start())
                position = token.start()
            with listing.at(line):
                if not token or token.lastgroup != kind:
                    raise ValueError(f"expected a {kind}: it is no TextGrid in text, or is cut off")
                is_text = kind == "text"
                value = token[kind].replace('""', '"') if is_text else float(token[kind])
            yield value

    _, kind, _, _, tiers = take("text", "text", "number", "number", "number")
    if kind.lower() != "textgrid":
        raise listing.error(f"holds a {kind}, not a TextGrid")
    for _ in range(int(min(tiers, len(listing.text)))):
        kind, tier, _, _, count = take("text", "text", "number", "number", "number")
        times = ["number"] * (2 if kind.lower() == "intervaltier" else 1)
        for _ in range(int(min(count, len(listing.text)))):
            *edges, text = take(*times, "text")
            if len(edges) == 2 and text.strip():
                yield line, tier, edges[0], edges[1], text
    if next(tokens, None):
        raise listing.error(f"goes on after line {line}, where its sizes say that it ends")


def _audio_named(listing: Listing, name: str, may_be_its_own: bool) -> Row:
    """Beside the list or, with --root, anywhere under that."""
    root, folder = listing.reading.root, listing.start_of_paths
    if (folder, root) not in listing.reading.audio_by_name:
        listing.reading.audio_by_name[folder, root] = _index(folder, float("inf") if root else 0)
    index = listing.reading.audio_by_name[folder, root]
    own_name = PurePath(listing.name).stem if may_be_its_own else ""
    found = index.get(name.lower()) or index.get(own_name) or []
    # Aligners mirror the corpus's folders.
    parent = os.path.basename(listing.folder)
    found = [path for path in found if os.path.basename(path).startswith(name)] or found
    found = [path for path in found if PurePath(path).parent.name == parent] or found
    found = [path for path in found if not _has_its_own_list(listing, PurePath(path).parent.name)]
    if len(found) > 1:
        raise listing.error(f"its audio could be {found[0]} or {found[1]}; choose with --root")
    if found:
        return Row(found[0], root or listing.top)
    problem = "there is no audio file of this name; --root says where to look"
    return Row(os.path.join(folder, name.replace("\0", "")), root or listing.top, problem=problem)


def _has_its_own_list(listing: Listing, folder: str) -> bool:
    """Whether a namesake of this list, in a folder of that name beside its own, has first claim."""
    own = Path(listing.folder)
    return folder != own.name and (own.parent / folder / listing.file.name).exists()


def _index(folder: str, depth: float) -> dict[str, list[str]]:
    """By lower-case name, with and without the extension."""
    index = defaultdict(list)
    for path in walk(folder, depth):
        stem, suffix = os.path.splitext(name := os.path.basename(path).lower())
        if suffix in AUDIO_SUFFIXES:
            index[stem].append(path)
            index[name].append(path)
    return index
