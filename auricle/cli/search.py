"""`auricle search`."""

from __future__ import annotations

import json
import math
import sys
from typing import TYPE_CHECKING, Any

import click

from ..audio.segment import Segment
from .flags import json_flag, option_flags, usage_errors
from .printing import print_table

if TYPE_CHECKING:
    from ..corpus.search import Match

_WIDEST_CELL = 60


@click.command(short_help="Find the stored vectors that are nearest to a recording.")
@click.argument("results")
@click.argument("query")
@click.option(
    "-k", type=click.IntRange(1), default=10, show_default=True, help="The number of matches."
)
@click.option("--id", "is_id", is_flag=True, help="QUERY is the id of a stored result.")
@option_flags(("start", "end", "channel"))
@click.option("-m", "--model", help="Where the job's model is now, if it has moved.")
@json_flag
def search(
    results: str, query: str, k: int, is_id: bool, model: str | None, as_json: bool, **part: Any
) -> None:
    """Print the results that have the highest cosine with a query.

    RESULTS is a table or a folder of vectors from `embed`. QUERY is an audio file, or - for stdin.
    It is embedded with the job's own model and settings. Those include any --start, --end or
    --channel that the job had, unless you give your own.

    \b
    auricle search vectors.parquet query.wav -k 5
    auricle search vectors.parquet --id calls/0042
    """
    from ..corpus.results import read

    if is_id and any(value is not None for value in part.values()):
        raise click.UsageError("--start, --end and --channel are for audio, and not for --id")
    with usage_errors():
        stored = read(results, model=model)
        if is_id:
            matches = stored.search(id=query, k=k)
        else:
            matches = stored.search(Segment(sys.stdin.buffer if query == "-" else query, **part), k)
    if as_json:
        click.echo(json.dumps([_for_json(match) for match in matches], indent=2))
    elif matches:
        print_table(_rows(matches))


def _for_json(match: Match) -> dict[str, Any]:
    """Converts a match to a dict. JSON cannot hold a NaN or infinite label, so it becomes null."""
    labels = {
        name: None if isinstance(x, float) and not math.isfinite(x) else x
        for name, x in match.labels.items()
    }
    return {**vars(match), "labels": labels}


def _rows(matches: list[Match]) -> list[list[str]]:
    times = ["start", "end"] if matches[0].start is not None else []
    rows = [["score", "id", *times, *matches[0].labels]]
    for match in matches:
        cells = [*(getattr(match, name) for name in times), *match.labels.values()]
        rows.append([f"{match.score:.4f}", match.id, *map(_cell, cells)])
    return rows


def _cell(value: Any) -> str:
    text = "" if _is_missing(value) else str(round(value, 3) if type(value) is float else value)
    return text if len(text) <= _WIDEST_CELL else f"{text[: _WIDEST_CELL - 3]}..."


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))
