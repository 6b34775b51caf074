"""Lhotse's recordings and cuts. The library itself would bring PyTorch."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .listing import Cells, Listing, Row
from .records import first_record, records_of

_NOT_LABELS = ("id", "recording_id", "start", "duration", "channel", "custom", "alignment")


def is_lhotses(listing: Listing) -> bool:
    first = first_record(listing)
    is_cut = str(first.get("type")).endswith("Cut")
    is_supervision = {"recording_id", "start", "duration", "channel"} <= first.keys()
    has_no_audio = not any(isinstance(v, str) and "." in v[-5:] for v in first.values())
    is_recording = {"sources", "sampling_rate"} <= first.keys()
    is_chosen = "path" in listing.reading.columns
    return not is_chosen and (is_cut or is_recording or (is_supervision and has_no_audio))


def lhotse_rows(listing: Listing) -> Iterator[Row]:
    for line, record in records_of(listing):
        with listing.at(line):
            try:
                is_recording = "sources" in record
                yield from _recording(listing, record) if is_recording else [_cut(listing, record)]
            except (KeyError, AttributeError) as error:
                raise ValueError(f"is not as Lhotse writes it: {error!r}") from None


def _recording(listing: Listing, recording: Cells) -> Iterator[Row]:
    """A row for each of its files, where its channels lie in several."""
    for source in (sources := _sources(listing, recording)):
        suffix = "_ch" + "+".join(map(str, source["channels"])) if len(sources) > 1 else ""
        yield _file(listing, source)._replace(id=f"{recording['id']}{suffix}")


def _cut(listing: Listing, cut: Cells) -> Row:
    if "type" not in cut:
        raise ValueError("is a supervision, which names no audio; give the cuts or the recordings")
    if cut["type"] not in ("MonoCut", "MultiCut", "Cut") or not cut.get("recording"):
        raise ValueError(
            f"a {cut['type']} that is no stretch of one recording cannot be read; "
            "write its audio first, with Lhotse's save_audios"
        )
    wanted = cut["channel"] if isinstance(cut["channel"], list) else [cut["channel"]]
    for source in _sources(listing, cut["recording"]):
        if sorted(own := source["channels"]) == sorted(wanted):
            channel = None
        elif len(wanted) == 1 and wanted[0] in own:
            channel = own.index(wanted[0])
        else:
            continue
        row = _file(listing, source).cut(cut["start"], cut["start"] + cut["duration"])
        return row._replace(id=str(cut["id"]), channel=channel, cells=_labels(cut))
    raise ValueError(f"its channels {wanted} are neither one nor all of one file's")


def _sources(listing: Listing, recording: Cells) -> list[Cells]:
    for transform in recording.get("transforms") or ():
        if transform["name"] != "Resample" or _loses_what_is_heard(listing, transform["kwargs"]):
            raise ValueError(
                f"its recording has the transform {transform['name']}, which is not applied; "
                "write its audio first, with Lhotse's save_audios"
            )
    return list(recording["sources"])


def _loses_what_is_heard(listing: Listing, rates: Cells) -> bool:
    target: int = rates["target_sampling_rate"]
    is_lower = target < rates.get("source_sampling_rate", target + 1)
    return is_lower and target < listing.reading.model_rate()


def _file(listing: Listing, source: Cells) -> Row:
    if source["type"] == "command":
        raise ValueError(f"{source['source']!r:.200} is a command, and commands are never run")
    if source["type"] != "file":
        raise ValueError(f"its source is of the type {source['type']}, and only files are read")
    return listing.row(source["source"], listing.working_folder)


def _labels(cut: Cells) -> dict[str, Any]:
    labels, supervisions = dict(cut.get("custom") or {}), cut.get("supervisions") or []
    if len(supervisions) != 1:
        return labels | ({"supervisions": supervisions} if supervisions else {})
    (only,) = supervisions
    own = {name: value for name, value in only.items() if name not in _NOT_LABELS}
    return labels | (only.get("custom") or {}) | own
