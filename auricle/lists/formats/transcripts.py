"""The timed texts of one recording: SRT, WebVTT, Whisper's JSON and Audacity's labels."""

from __future__ import annotations

import html
import io
import re
from collections.abc import Iterator

from ...audio.segment import Segment
from ..cells import time_in
from ..headings import PATH_HEADINGS
from ..list_file import ListFile
from ..namesakes import own_audio
from ..records import parsed_json

# Matches a cue's line of times, if text follows it. YouTube puts a line of spaces before the text.
_CUE = re.compile(r"^(?:.*-->|[ \t]*\d+:\d[\d:.,]*\s*-+>).*(?=(?:\n[ \t]+)*\n.*\S)", re.M)
# The library finds only a voice that opens a cue, and none whose class has a hyphen.
_VOICE = re.compile(r"<v(?:\.[^\s<>]*)?\s+([^<>]+)>")
# Matches the end of a time that has only one or two decimals.
_FEW_DECIMALS = re.compile(r"\d:\d\d?[,.]\d\d?(?!\d)")
_LABEL = re.compile(r"(\d+[.,]?\d*)\t(\d+[.,]?\d*)(?:\t(.*))?")


def read_subtitles(source: ListFile) -> Iterator[Segment]:
    """Yields each cue that has a text."""
    import webvtt

    kind, text = source.name[-3:], source.text.lstrip()
    try:
        cues = webvtt.from_buffer(io.StringIO(text), kind).captions if text else []
    except (webvtt.errors.MalformedFileError, webvtt.errors.MalformedCaptionError) as error:
        raise source.error(f"is not a valid .{kind} file: {error}") from None
    cues = [cue for cue in cues if "".join(cue.lines).strip()]
    # webvtt silently skips a cue that it cannot read, so the cues are counted here too.
    if len(time_lines := _CUE.findall(text)) > len(cues):
        raise source.error(f"only {len(cues):,} of its {len(time_lines):,} cues are well formed")
    if len(time_lines) < len(cues):
        raise source.error("a cue has an empty line between its times and its text")
    if odd := _FEW_DECIMALS.search("\n".join(time_lines)):
        raise source.error(
            f"a time ends in {odd[0]}, and its last digits could be a fraction of a second or a "
            "count of milliseconds; write three decimals"
        )
    audio = own_audio(source)
    for number, cue in enumerate(cues, 1):
        if not (words := (html.unescape(cue.text) if kind == "vtt" else cue.text).strip()):
            continue  # The cue holds only tags.
        voices = dict.fromkeys(map(html.unescape, _VOICE.findall(cue.raw_text)))
        labels = {"text": words} | ({"speaker": ", ".join(voices)} if voices else {})
        with source.at(number, "cue"):
            start, end = (round(time_in(time), 3) for time in (cue.start, cue.end))
            yield source.segment(audio, start, end, labels=labels)


def is_whisper_json(source: ListFile) -> bool:
    document = parsed_json(source.text) if '"segments"' in source.text else None
    if (
        not isinstance(document, dict)
        or document.keys() & {*PATH_HEADINGS}
        or source.options.columns
    ):
        return False
    return isinstance(document.get("segments"), list)


def read_whisper(source: ListFile) -> Iterator[Segment]:
    audio = own_audio(source)
    for number, row in enumerate(parsed_json(source.text)["segments"], 1):
        with source.at(number, "segment"):
            cells = dict(row)
            start, end = (time_in(cells.pop(name, None), name) for name in ("start", "end"))
            labels = {name: x for name, x in cells.items() if name not in ("id", "seek", "tokens")}
            yield source.segment(audio, start, end, labels=labels)


def is_audacity_labels(source: ListFile) -> bool:
    return not source.options.columns and bool(_LABEL.fullmatch(next(source.lines(), (0, ""))[1]))


def read_audacity(source: ListFile) -> Iterator[Segment]:
    audio = own_audio(source)
    for number, line in source.lines():
        with source.at(number):
            if label := _LABEL.fullmatch(line):
                start, end = (time_in(time, decimal_marks=".,") for time in label.group(1, 2))
                yield source.segment(audio, start, end, labels={"text": label[3] or ""})
            # A line that starts with a backslash gives the frequency range of the label above it.
            elif not line.startswith("\\\t"):
                raise ValueError("expected a start, an end and a label, with tabs between")
