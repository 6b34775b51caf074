"""Reads the parts of a file through their decoders, and checks that nothing was lost."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property

from ...errors import AudioError
from ...wording import option
from ..recording import Block, note, noting
from .breaks import BreakWatch
from .completeness import check_is_complete, partial_advice
from .headers import Part
from .parts import Decoder, Source, decoder_for, isolated


class JoinedReader:
    """A reader of each part in turn. Parts may differ in codec, rate and channels."""

    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self._source, self._parts = source, parts
        # The part that is open, and the time at which it starts.
        self._open: tuple[PartReader, float] | None = None

    def blocks(self) -> Generator[Block, None, None]:
        source, errors, seconds = self._source, [], 0.0
        for number, part in enumerate(self._parts, 1):
            name = f"{source.name}, part {number} from {seconds:.2f} s"
            try:
                with self._reader(source._replace(name=name), part, seconds) as reader:
                    for block in reader.blocks():
                        seconds += block.seconds
                        yield block
            except AudioError as error:
                errors.append(error)
                if not source.partial:
                    raise AudioError(f"{_cause_of(error)}; {partial_advice()}") from None
                if not seconds and len(errors) == len(self._parts):
                    raise errors[0] from None
                note(name, f"is left out: {str(error).removeprefix(f'{name}: ')}")

    def check(self, seconds: float) -> None:
        # Each earlier part was checked when it ended.
        if self._open and seconds > self._open[1]:
            self._open[0].check(seconds - self._open[1])

    @contextmanager
    def _reader(self, source: Source, part: Part, start: float) -> Iterator[PartReader]:
        with ExitStack() as stack:
            source = isolated(source, part, stack)
            decoder = decoder_for(source, part, stack)
            if decoder.starts_at and source.track is None:
                raise AudioError(
                    f"{source.name}: its sound starts {decoder.starts_at:.2f} s after its picture; "
                    f"to join the sound with no gap, pass {option('track', 0)}"
                )
            self._open = PartReader(source, part, decoder), start
            stack.callback(setattr, self, "_open", None)
            yield self._open[0]


def _cause_of(error: AudioError) -> str:
    return str(error).removesuffix(f"; {partial_advice()}")


class PartReader:
    """A reader of one part of a file, which checks that the whole part was decoded.

    If the decoder stops early, PyAV decodes the remainder.
    """

    def __init__(self, source: Source, part: Part, decoder: Decoder) -> None:
        self._source, self._part, self._decoder = source, part, decoder
        self._watch = BreakWatch(decoder.first_break, part.broken_at)
        self._seconds, self._decoder_has_ended, self._is_damaged = 0.0, False, part.is_damaged

    def blocks(self) -> Generator[Block, None, None]:
        source, decoder = self._source, self._decoder
        yield from map(self._counted, decoder.blocks())
        self._decoder_has_ended = True
        if (least := decoder.least_remainder()) is not None:
            yield from map(self._counted, self._remainder(self._seconds, least))
        findings = decoder.findings(self._seconds)
        findings = findings._replace(is_damaged=findings.is_damaged or self._is_damaged)
        check_is_complete(source.name, source.file, self._seconds, findings, source.partial)

    def skip(self, frames: int) -> int:
        skipped = 0 if self._decoder_has_ended else self._decoder.skip(frames)
        self._seconds += skipped / self._decoder.rate
        return skipped

    def check(self, seconds: float) -> None:
        """Refuses the first `seconds` if they follow a loss. With `partial`, it only warns."""
        if self._watch.has_a_break_before(seconds) and (cause := self._cause_of_refusal):
            if not self._source.partial:
                raise AudioError(f"{cause}; {partial_advice()}")
            note(self._source.name, cause.removeprefix(f"{self._source.name}: "))

    @cached_property
    def _cause_of_refusal(self) -> str:
        """Reads the part afresh to its end, to settle a break. Returns "" if nothing was lost."""
        source = self._source._replace(partial=False)
        with ExitStack() as stack, noting([]):
            # Both decoders use the file's one position, so the first must get it back.
            stack.callback(source.file.seek, source.file.tell())
            try:
                decoder = decoder_for(source, self._part, stack)
                reader = PartReader(source, self._part, decoder)
                # This saves time on bare samples, in which decoding could find nothing.
                reader.skip(sys.maxsize)
                deque(reader.blocks(), maxlen=0)
            except AudioError as error:
                return _cause_of(error)
        return ""

    def _counted(self, block: Block) -> Block:
        self._seconds += block.seconds
        self._watch.mark(self._seconds, self._decoder.offset)
        return block

    def _remainder(self, known: float, least: float) -> Iterator[Block]:
        """Yields what PyAV decodes after `known` seconds, if it lasts over `least` seconds."""
        from .containers import Container

        # `least` is 0 if libsndfile failed. It is positive if libsndfile only left bytes unread,
        # as in joined MP3 files. FFmpeg mistakes their later tags for damage, so in that case its
        # reports of damage are ignored.
        may_be_joined = least > 0
        name, file, _, partial = self._source
        held: list[Block] = []
        extra_seconds = -known  # PyAV starts from the beginning, `known` seconds too early.
        with suppress(AudioError), Container(name, file, 0, partial or may_be_joined) as container:
            for block in container.blocks():
                extra_seconds += block.seconds
                if (extra_frames := round(extra_seconds * block.rate)) > 0:
                    held.append(Block(block.samples[-extra_frames:], block.rate))
                if extra_seconds > least:
                    yield from held
                    held.clear()
            if not may_be_joined:
                self._is_damaged |= container.findings(known + extra_seconds, None).is_damaged
