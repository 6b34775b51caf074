"""`auricle embed`."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..errors import AuricleError
from ..files import cause_of, replacing
from .flags import LOAD_FLAGS, encode_flags, load_flags, usage_errors
from .printing import Progress, say

if TYPE_CHECKING:
    from ..audio.recording import Floats
    from ..encoder import Encoder


@click.command()
@click.argument("inputs", nargs=-1, required=True, metavar="INPUT...")
@click.option("-o", "--output", required=True, help="A .npy file, - for stdout, or a folder.")
@load_flags
@encode_flags
def embed(inputs: tuple[str, ...], output: str, **options: Any) -> int:
    """Write the features of audio files."""
    from ..encoder import load

    targets = [output]
    if len(inputs) > 1 or not (output == "-" or output.endswith(".npy")):
        targets = [str(Path(output, Path(name).stem + ".npy")) for name in inputs]
        if len(set(targets)) < len(targets):
            raise click.UsageError("two inputs would be written to one output")
        Path(output).mkdir(parents=True, exist_ok=True)
    with usage_errors():
        encoder = load(**{name: options.pop(name) for name in LOAD_FLAGS})
        encoder._checked(options)
    failed = False
    for audio, target in zip(inputs, targets, strict=True):
        try:
            _embed_one(encoder, audio, target, options, "npy", "float32", False)
        except AuricleError as error:
            say(f"error: {error}")
            failed = True
    return int(failed)


def _embed_one(
    encoder: Encoder, audio: str, output: str, options: Any, format: str, dtype: str, quiet: bool
) -> None:
    from ..corpus.array_files import write_array
    from ..engine.packing import Clip
    from ..pipeline import Tally

    pipeline, checked, tally = encoder._pipeline, encoder._checked(options), Tally()

    def clips() -> Iterator[Clip]:
        for clip in pipeline.clips(sys.stdin.buffer if audio == "-" else audio, checked, tally):
            yield clip
            progress(tally.seconds, tally.expected_seconds)

    def pieces() -> Iterator[Floats]:
        for one_input in pipeline.run([clips()], checked):
            yield from one_input

    path = None if output == "-" else Path(output)
    spool = path.parent if path and (path.is_file() or not path.exists()) else None
    try:
        with (
            Progress("s of audio", quiet) as progress,
            replacing(path) if path else nullcontext(sys.stdout.buffer) as file,
        ):
            write_array(file, pieces(), format, dtype, spool)
            file.flush()
    except OSError as error:
        raise AuricleError(f"{output}: cannot be written: {cause_of(error)}") from None
