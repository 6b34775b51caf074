"""NIST's lists of times: RTTM for speakers' turns, and CTM for words."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePath

from ...audio.segment import Segment
from ..cells import channel_in, time_in
from ..list_file import ListFile
from ..namesakes import audio_named

_TIMES = r"(?P<file>\S+) (?P<channel>\S+) (?P<start>\S+) (?P<duration>\S+)"
_DECIMAL = r"-?(\d+\.\d*|\.\d+|\d+(?=[eE]))([eE][-+]?\d+)?"
# A space in a name would shift the later fields, so the patterns for those fields are strict. The
# only whole number that passes as a turn's confidence is 1 (see `_check_no_name_ends_in_one`).
# Example: SPEAKER talk 1 0.5 2.25 <NA> <NA> Ann 0.9 <NA>
_TURN = re.compile(
    rf"SPEAKER {_TIMES}"
    r" [^\s\d]\S* \S+"  # The orthography, which is never a number, and the speaker's type.
    r" (?P<speaker>\S+)"
    # The confidence. Some tools write _ for <NA>.
    rf"( (<NA>|_|(?P<decimal>{_DECIMAL})|(?P<one>1))"
    rf"( (<NA>|_|{_DECIMAL}))?)?",  # The signal lookahead time.
    re.I,
)
# Example: talk 1 0.5 0.25 hello 0.9
_WORD = re.compile(
    rf"{_TIMES} (?P<text>\S+)"
    rf"( (?P<confidence>NA|{_DECIMAL}|[01]|-\d+)"
    r"( \S+ \S+)?)?"  # The word's type and its speaker.
)
# RTTM's other types of line, which are skipped.
_NO_TURN = re.compile(
    r"(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|(NON-)?LEX(EME)?|NON-SPEECH|FILLER|EDIT|IP|SU|CB|A/P)\s",
    re.I,
)


def read_rttm(source: ListFile) -> Iterator[Segment]:
    return _segments(
        source, _TURN, "SPEAKER, a file, a channel, a start, a duration, <NA>, <NA>, a speaker"
    )


def read_ctm(source: ListFile) -> Iterator[Segment]:
    return _segments(source, _WORD, "a file, a channel, a start, a duration, a word")


def _segments(source: ListFile, form: re.Pattern[str], expected: str) -> Iterator[Segment]:
    """Yields a segment for each line of an RTTM or CTM file.

    Channels count from 1. Most tools write 1 for any recording, so a recording whose rows name only
    that number gets the mean of its channels. A side such as A or left always means that channel.
    """
    rows = []
    followed_by_one: dict[str, int] = {}
    has_confidences = False
    numbers_of: dict[str, set[int | None]] = defaultdict(set)
    for number, line in source.lines():
        if line.startswith((";;", "#")) or (form is _TURN and _NO_TURN.match(line)):
            continue
        with source.at(number):
            if not (match := form.fullmatch(" ".join(line.split()))):
                raise ValueError(
                    f"expected {expected} and perhaps a confidence, with spaces or tabs between; "
                    "a name cannot hold a space"
                )
            labels = {name: field for name, field in match.groupdict().items() if field}
            has_confidences |= bool(labels.pop("decimal", None))
            if labels.pop("one", None):
                followed_by_one.setdefault(labels["speaker"], number)
            file, side = labels.pop("file"), labels.pop("channel")
            start, duration = time_in(labels.pop("start")), time_in(labels.pop("duration"))
            channel = None if side.upper() == "<NA>" else channel_in(side)
        is_numbered = channel is not None and not side.isalpha()
        numbers_of[file] |= {channel} if is_numbered else set()
        rows.append((number, file, start, round(start + duration, 6), channel, is_numbered, labels))
    if not has_confidences:
        _check_no_name_ends_in_one(source, followed_by_one)
    own_name = [PurePath(source.name).stem] if len(numbers_of) == 1 else []
    files = {name: audio_named(source, name, *own_name) for name in numbers_of}
    for number, file, start, end, channel, is_numbered, labels in rows:
        if channel is not None and is_numbered:
            # The numbers count from 1, unless a row of this recording says 0.
            first = 0 if 0 in numbers_of[file] else 1
            channel = None if numbers_of[file] == {first} else channel - first
        with source.at(number):
            yield source.segment(files[file], start, end, channel, labels=labels)


def _check_no_name_ends_in_one(source: ListFile, lines: Mapping[str, int]) -> None:
    """Refuses a list in which a 1 follows one speaker only, as it does in the name "Speaker 1".

    `lines` gives the first line of each speaker that a 1 follows.
    """
    if len(lines) == 1:
        ((name, number),) = lines.items()
        with source.at(number):
            raise ValueError(
                f"'{name} 1' may be a name or a name and a confidence; a name cannot hold a "
                f"space, so write '{name}_1', or write the confidence as 1.0"
            )
