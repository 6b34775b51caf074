"""Decodes an audio file: chooses a decoder, reads to the end, and checks that nothing was lost.

A frame here is one sample of every channel, and a block is an array of frames. A part is one of
several files that were joined end to end, or the whole of an ordinary file.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import BinaryIO, NamedTuple

from ..recording import Recording, noting
from .ogg import links_of
from .parts import Source, after_first_tags, decoder_for, isolated, parts_of
from .readers import JoinedReader, PartReader


class Description(NamedTuple):
    """What a file's header says about its audio."""

    rate: int
    channels: int
    seconds: float | None


@contextmanager
def decode(name: str, file: BinaryIO, track: int | None, partial: bool) -> Iterator[Recording]:
    """Opens an unbuffered regular file as a recording. With `partial`, damage only warns."""
    source, parts = Source(name, file, track, partial), parts_of(file)
    with ExitStack() as stack:
        if len(parts) > 1:
            joined = JoinedReader(source, parts)
            yield Recording(name, stack.enter_context(closing(joined.blocks())), check=joined.check)
            return
        source = isolated(source, parts[0], stack)
        decoder = decoder_for(source, parts[0], stack)
        reader = PartReader(source, parts[0], decoder)
        blocks = stack.enter_context(closing(reader.blocks()))
        yield Recording(name, blocks, decoder.seconds, reader.skip, reader.check, decoder.starts_at)


def describe(name: str, file: BinaryIO, track: int | None) -> Description:
    """Returns a file's sample rate, channels and length, without decoding all of it."""
    first, *_ = (links := links_of(file)) or [after_first_tags(file)]
    with ExitStack() as stack:
        source = Source(name, file, track or 0, True)
        # Ogg's decoders stop at the end of the first link by themselves.
        decoder = decoder_for(source if links else isolated(source, first, stack), first, stack)
    return Description(decoder.rate, decoder.channels, decoder.seconds)


def unbroken_seconds(name: str, file: BinaryIO, track: int | None) -> float | None:
    """Reads a file to its end, seeking where it can, and returns its length.

    Returns None if it has a join, a gap, or a change of rate or channels. Damage raises an error.
    """
    source, (first, *others) = Source(name, file, track or 0, False), parts_of(file)
    with ExitStack() as stack, noting(notes := list[str]()):
        source = isolated(source, first, stack)
        reader = PartReader(source, first, decoder := decoder_for(source, first, stack))
        seconds, layout = reader.skip(sys.maxsize) / decoder.rate, (decoder.rate, decoder.channels)
        for block in stack.enter_context(closing(reader.blocks())):
            if (block.rate, block.samples.shape[1]) != layout:
                return None
            seconds += block.seconds
        return None if others or notes else seconds
