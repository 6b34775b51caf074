"""Refuses a file that is cut off or damaged, or that holds more audio than was read."""

from __future__ import annotations

from typing import BinaryIO, Literal, NamedTuple

from ...errors import AudioError
from ...wording import option
from ..recording import note
from . import riff
from .extents import caf_chunks, end_of_w64_au_or_sphere, stated_end, voc_blocks_break_off
from .headers import MISCOUNTED_BYTES, chunks_of, read_at, size_of
from .joins import Reading, holds_another_format
from .tags import end_of_tags


class Findings(NamedTuple):
    """What a decoder found out about a file, once it had read to the end."""

    reading: Reading
    is_damaged: bool = False
    # The bytes after the samples that the header covers, unless they are known tags or padding.
    unread_bytes: int = 0
    # Any other cause of lost sound, in words for the user.
    problem: str = ""


def partial_advice() -> str:
    return f"to take what can be read, pass {option('partial', True)}"


def check_is_complete(
    name: str, file: BinaryIO, seconds_read: float, findings: Findings, partial: bool
) -> None:
    """Raises `AudioError` unless the whole file was read.

    With `partial`, an incomplete file only gives a warning, provided that some samples were read.
    """
    if not seconds_read:
        raise AudioError(f"{name}: is damaged; none of its samples can be decoded")
    if holds_another_format(file, findings.reading):
        problem = "files of different formats were joined to make it, so give them one by one"
    elif findings.problem:
        problem = findings.problem
    elif findings.is_damaged:
        problem = f"the file is cut off or damaged; read {seconds_read:.2f} s"
    elif findings.unread_bytes:
        problem = (
            f"the header covers {seconds_read:.2f} s, but {findings.unread_bytes:,} more bytes "
            "follow, which may be audio"
        )
    else:
        return
    if not partial:
        raise AudioError(f"{name}: {problem}; {partial_advice()}")
    note(name, problem)


def lacks_stated_bytes(file: BinaryIO) -> bool:
    """Tells whether a file is shorter than its header says, where no decoder reports that."""
    missing = (stated_end(file) or end_of_w64_au_or_sphere(file) or 0) - size_of(file)
    is_short = missing > 0 and not _is_wav_miscount(file, missing)
    return is_short or _has_early_chunks(file) or voc_blocks_break_off(file)


def _is_wav_miscount(file: BinaryIO, missing: int) -> bool:
    """Tells whether a WAV lacks only a few stated bytes, and still holds whole blocks of samples.

    A loss that leaves part of a block would turn all later samples into noise.
    """
    if missing > MISCOUNTED_BYTES or not (wav := riff.wav_header(file)):
        return False
    block_bytes = wav.channels * wav.width or 1
    # If whole blocks end in a padding byte, that byte can fill up a block that a loss has split.
    if block_bytes > 1 and wav.data.size % 2 == 1 and wav.data.size % block_bytes == 0:
        return False
    return (wav.data.size - missing) % block_bytes == 0


def _has_early_chunks(file: BinaryIO) -> bool:
    """Tells whether the chunks after a WAV's or AIFF's samples come early by what the file lacks.

    They then hide a loss among the samples, which still seem to reach their stated end.
    """
    header, size = read_at(file, 0, 8), size_of(file)
    if header[:4] not in (b"RIFF", b"FORM"):
        return False
    order: Literal["little", "big"] = "little" if header.startswith(b"RIFF") else "big"
    lost = 8 + int.from_bytes(header[4:], order) - size
    if lost <= 0 or not (end := stated_end(file)):
        return False
    # Samples of odd size have a padding byte, which may be all that is missing.
    if (padding := end % 2) == lost or (lost == MISCOUNTED_BYTES and _is_wav_miscount(file, lost)):
        return False
    # Some writers leave that byte out.
    starts = range(max(end - lost, 0), end + padding - lost + 1)
    chunks = (chunk for start in starts for chunk in riff.chunks(file, start, order))
    return any(0 <= size - chunk.end <= 1 for chunk in chunks)


def bytes_past_stated_end(file: BinaryIO, decoded_to: int) -> int:
    """Counts the bytes after all that a WAV, W64, AIFF, CAF or AU file declares, except for tags.

    `decoded_to` is the offset at which the decoder stopped. Other formats give 0.
    """
    start, size = read_at(file, 0, 8), size_of(file)
    if start.startswith(b"RIFF"):
        end = riff.end_of_chunks(file)
    elif wav := riff.wav_header(file):
        end = riff.end_of_chunks(file, min(max(wav.data.end, decoded_to), size))
    # The next two read the sizes themselves, since `extents` gives None both for a size of 0, which
    # covers nothing, and for a placeholder, which covers the whole file.
    elif start.startswith((b"FORM", b"RIFX")):
        end = max(decoded_to, 8 + int.from_bytes(start[4:], "big"))
    elif start.startswith(b"riff"):
        end = max(decoded_to, min(int.from_bytes(read_at(file, 16, 8), "little"), size))
    elif start.startswith(b"caff"):
        end = max([decoded_to, *(chunk.end for chunk in caf_chunks(file) if chunk.end <= size)])
    elif start.startswith((b".snd", b"dns.")):
        end = decoded_to
    else:
        return 0
    end = end_of_tags(file, end)
    is_padding = not any(chunk.strip(b"\0") for chunk in chunks_of(file, end, size))
    return 0 if is_padding else size - end
