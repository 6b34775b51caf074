"""The lists of SpeechBrain, Common Voice, fairseq and Kaldi."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from .channels import channel_in
from .columns import column_name
from .listing import Listing, Record, Row
from .manifests import manifest_rows
from .records import first_record, records_of
from .times import as_number, number_in

_SAMPLES_IN_A_FRAME = 400
_KALDI_LABELS = {"text": "text", "utt2spk": "speaker", "utt2lang": "language"}


def is_speechbrains(listing: Listing) -> bool:
    names = set(map(column_name, first_record(listing)))
    return {"id", "wav"} <= names and "path" not in names


def speechbrain_rows(listing: Listing) -> list[Row]:
    """Its `start` and `stop` count samples, though lists that only look like its may not."""
    are_whole, has_stop, lengths, durations = True, False, [], []
    for _, cells in _speechbrain_records(listing):
        named = {column_name(heading): as_number(value) for heading, value in cells.items()}
        start, stop, has_stop = named.get("start"), named.get("stop"), has_stop or "stop" in named
        are_whole &= not ((start or 0) % 1 or (stop or 0) % 1)
        if stop:
            lengths.append(stop - (start or 0))
            durations.append(named.get("duration"))
    are_seconds = lengths and (lengths == durations or max(lengths) < _SAMPLES_IN_A_FRAME)
    are_samples = has_stop and are_whole and not are_seconds
    columns = {"start_sample": "start", "end_sample": "stop", "duration": ""} if are_samples else {}
    return manifest_rows(listing, _speechbrain_records, columns, listing.working_folder)


def _speechbrain_records(listing: Listing) -> Iterator[Record]:
    for line, cells in records_of(listing):
        if isinstance(wav := cells.get("wav"), dict):
            cells = {**cells, "wav": wav.get("file")} | {n: wav.get(n) for n in ("start", "stop")}
        # It reads to the end of the file if the two are equal.
        if "stop" in cells and cells["stop"] == cells.get("start"):
            cells = {**cells, "stop": None}
        yield line, cells


def is_common_voices(listing: Listing) -> bool:
    return {"client_id", "path", "sentence"} <= set(map(column_name, first_record(listing)))


def common_voice_rows(listing: Listing) -> list[Row]:
    return manifest_rows(listing, elsewhere=[os.path.join(listing.start_of_paths, "clips")])


def is_fairseqs(listing: Listing) -> bool:
    """A folder on the first line, and then each file with its number of samples."""
    first, *rest = [line for _, line in islice(listing.lines(), 20)] or [""]
    are_files = 2 * sum(map(bool, map(_fairseq_entry, rest))) > len(rest)
    is_header = len(re.split("[\t;,|]", first.rstrip("\t;,"))) > 1 and not os.path.isdir(first)
    return are_files and not is_header and not listing.reading.columns


def fairseq_rows(listing: Listing) -> Iterator[Row]:
    (number, first), *entries = listing.lines()
    with listing.at(number):
        written = listing.row(first.rstrip("\t;,").strip('"'), listing.working_folder).path
    root = listing.reading.root or written
    inside = Listing(os.path.join(root, listing.file.name), listing.reading)
    for number, line in entries:
        with listing.at(number):
            if not (entry := _fairseq_entry(line)):
                raise ValueError("expected a path, a tab and its number of samples, as fairseq's")
            yield inside.row(entry["path"])


def _fairseq_entry(line: str) -> re.Match[str] | None:
    return re.fullmatch(r'("?)(?P<path>[^\t]+?)\1[\t;,] *"?\d+"?', line)


def kaldi_rows(listing: Listing) -> Iterator[Row]:
    """`segments` counts if the list is that file, or is the `wav.scp` beside it."""
    scp = _beside(listing, "wav.scp") if listing.name == "segments" else listing
    recordings = _kaldi_table(scp)
    sides = _sides_of_calls(scp, recordings)
    labels = {
        heading: _kaldi_table(other)
        for name, heading in _KALDI_LABELS.items()
        if listing.reading.keeps_cells and (other := _beside(listing, name)).file.is_file()
    }

    def whole(recording: str, utterance: str) -> Row:
        line, entry = recordings[recording]
        with scp.at(line):
            row = scp.row(_checked_entry(entry), [*scp.working_folder, *_recipe_folder(scp)])
        cells = {heading: table.get(utterance, (0, None))[1] for heading, table in labels.items()}
        return row._replace(id=utterance, cells=cells, channel=sides.get(recording))

    segments = _beside(listing, "segments")
    if scp.name != "wav.scp" or not segments.file.exists():
        yield from (whole(name, name) for name in recordings)
        return
    for utterance, (line, rest) in _kaldi_table(segments).items():
        with segments.at(line):
            if len(fields := rest.split()) not in (3, 4):
                raise ValueError("expected an utterance, a recording, a start and an end")
            if fields[0] not in recordings:
                raise ValueError(f"the recording {fields[0]} is not in {scp.file}")
            start, end = (number_in(field, "the time", ".") for field in fields[1:3])
            row = whole(fields[0], utterance).cut(start, None if end == -1 else end)
            yield row._replace(channel=channel_in(fields[3])) if len(fields) == 4 else row


def _sides_of_calls(scp: Listing, recordings: dict[str, tuple[int, str]]) -> dict[str, int | None]:
    """The channel of each recording that shares its file with another."""
    uses, sides = Counter(entry for _, entry in recordings.values()), {}
    listed = _beside(scp, "reco2file_and_channel")
    for name, (line, rest) in _kaldi_table(listed).items() if listed.file.is_file() else ():
        if name in recordings and uses[recordings[name][1]] > 1:
            with listed.at(line):
                side = rest.rpartition(" ")[2].rpartition("\t")[2]
                sides[name] = channel_in(side, first=1)
    return sides


def _beside(listing: Listing, name: str) -> Listing:
    return Listing(listing.file.with_name(name), listing.reading)


def _recipe_folder(scp: Listing) -> list[str]:
    """A recipe runs from the folder that holds `data`."""
    inside = next((x for x in Path(scp.folder).parents if x.name == "data"), None)
    return [str(inside.parent)] if inside and not scp.reading.root else []


def _kaldi_table(listing: Listing) -> dict[str, tuple[int, str]]:
    """By each line's first word: its number, and the rest of it."""
    table: dict[str, tuple[int, str]] = {}
    for number, line in listing.lines():
        key, rest, *_ = (*line.split(maxsplit=1), "")
        with listing.at(number):
            if table.setdefault(key, (number, rest))[1] != rest:
                raise ValueError(f"{key} is on line {table[key][0]} too")
    return table


def _checked_entry(entry: str) -> str:
    if entry.endswith("|") or entry.startswith("|"):
        raise ValueError(
            f"{entry!r:.200} is a command, and commands are never run; list the audio file itself"
        )
    if re.search(r"\.ark:\d+(\[.*\])?$", entry):
        raise ValueError(f"{entry} is in a Kaldi archive; list audio files")
    return entry
