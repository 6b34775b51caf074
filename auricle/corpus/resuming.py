"""Finds the results that are still valid, even after the corpus moves or Auricle is upgraded."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

from ..audio import SAMPLE_RATE
from ..audio.opening import description_of, from_dataset, is_file, unbroken_seconds_of
from ..audio.segment import Deferred, Segment
from ..encoding.pipeline import Pipeline
from ..encoding.recipe import Recipe
from ..errors import AuricleError
from ..weights_tools.model_file import ModelFile
from .destination import Destination
from .journal import DECODING_REVISION, Done, Journal
from .settings import recorded_options
from .stamps import Stamp, Stamps, checksum_of

# A recorded length differs from the decoded one by less than this, through resampling alone.
_ROUNDING_SECONDS = 0.002
# If a job's record lacks one of these keys, the job is older than that setting. It then used the
# defaults that the key maps to.
_FORMER_DEFAULTS: dict[str, dict[str, Any]] = {
    "reach_back": {"overlap": 0.0, "lookahead": 0.0, "reach_back": False},
    "center": {"center": False},
}


def with_former_defaults(
    options: Mapping[str, Any], record: Mapping[str, Any] | None
) -> dict[str, Any]:
    """Gives each option that the caller left out the default that the job began with."""
    filled = dict(options)
    for setting, defaults in _FORMER_DEFAULTS.items():
        if record and setting not in record["settings"]:
            filled |= {name: x for name, x in defaults.items() if options.get(name) is None}
    return filled


def upgraded_settings(file: ModelFile, recorded: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the settings that an older job did not record, with the values that applied to it."""
    others = {"keep_extension": False, "keep_path": False, "adapter": None}
    settings = {**recorded_options(Recipe(layers=0)), **others, **recorded}
    # Some jobs recorded the revision of padding="sketch". Like the device, it changes only the
    # rounding, within the budgets of docs/performance.md, so it is ignored.
    settings.pop("sketch_revision", None)
    if file.front_end.needs_normalising_choice and settings["normalize"] is None:
        # This checkpoint does not say whether to normalise its input. Older jobs used a guess,
        # which the model's config still holds.
        settings["normalize"] = asdict(file.model.config)["normalises_input"]
    return settings


class Resuming:
    """Compares a run's segments with what the journal holds."""

    def __init__(self, pipeline: Pipeline, target: Destination, stamps: Stamps) -> None:
        self._recipe, self._target, self._stamps = pipeline.recipe, target, stamps
        # Whether a finished input has been recognised at another path.
        self.has_moved = False
        self._description = cache(partial(description_of, track=pipeline.recipe.track))
        self._unbroken_seconds = cache(partial(unbroken_seconds_of, track=pipeline.recipe.track))
        # Earlier decoding revisions gave wrong results for audio longer than one window, with
        # Voxtral and with Whisper classifiers.
        maker = pipeline.clip_maker()
        was_affected = maker.front_end.spans_windows or maker.classifies_padding
        self._longest_valid_seconds = pipeline.recipe.window if was_affected else math.inf

    def finished_among(self, segments: Iterable[Segment], records: Mapping[str, Done]) -> set[str]:
        """Returns the ids of the segments whose results are still valid.

        If a decision needed a look at the audio, the decision is written to the journal, so that
        the next run need not look again.
        """
        finished = set()
        with closing(Journal(self._target.state)) as journal:
            for segment in segments:
                done, stamp = records.get(name := str(segment.id)), self._stamps.of(segment)
                if not (done and done.input and stamp and self._target.holds(name, done)):
                    continue
                if done.input == stamp and done.decoding >= DECODING_REVISION:
                    finished.add(name)
                elif self._is_same_audio(segment, done, Stamp.parsed(stamp)):
                    if done.decoding < DECODING_REVISION and self._was_misread(segment, done):
                        # Mark the result unfinished. Its file stays recorded as the job's own, so
                        # that the job is allowed to overwrite it.
                        journal.claim(name)
                    else:
                        journal.add(done.whole_line() | {"input": stamp})
                        finished.add(name)
                    self.has_moved |= Stamp.parsed(done.input).path != Stamp.parsed(stamp).path
        return finished

    def _is_same_audio(self, segment: Segment, done: Done, now: Stamp) -> bool:
        """Tells whether a segment is the audio that `done` recorded, even with a new stamp."""
        then = Stamp.parsed(done.input)
        if self._reads_the_same_part(segment, done, then, now):
            now = now._replace(end=then.end)
        if (now.start, now.end) != (then.start, then.end) or now.path == then.path:
            return now == then
        # A file at a new path is compared by checksum or, without one, by name, size and date.
        if checksum := done.whole_line().get("checksum") or checksum_of(then.path, then.of_file):
            return checksum == checksum_of(now.path, now.of_file)
        return now.of_file == then.of_file and Path(now.path).name == Path(then.path).name

    def _reads_the_same_part(self, segment: Segment, done: Done, then: Stamp, now: Stamp) -> bool:
        """Tells whether an end or a channel that an earlier release did not record is harmless.

        Earlier releases took no duration from NeMo's lists, and no channel from Kaldi's. Neither
        an end that covers the whole file nor a mono file's channel 0 changes the audio.
        """
        # A stamp's `end` looks like "2.5" or "2.5,channel=1".
        end, _, channel_or_member = now.end.partition(",")
        if then.end == "None" and not segment.start and not channel_or_member:
            return round((segment.end or 0) * SAMPLE_RATE) >= round(done.seconds * SAMPLE_RATE)
        if channel_or_member == "channel=0" and then.end == end:
            found = self._description(now.path)
            return found is not None and found.channels == 1
        return False

    def _was_misread(self, segment: Segment, done: Done) -> bool:
        """Tells whether the current decoder would change a result of an earlier release.

        Those releases misread files that have gaps, damage, or several streams joined end to end.
        Only decoding shows all of these.
        """
        if done.seconds > self._longest_valid_seconds:
            return True
        if isinstance(segment.audio, Deferred):
            try:
                with segment.audio.fetched() as audio:
                    audio = from_dataset(audio, None)[0] if isinstance(audio, Mapping) else audio
                    if not is_file(audio):
                        return False
                    seconds = unbroken_seconds_of(audio, self._recipe.track)
            except (OSError, ValueError, AuricleError):
                return True  # The job reads it again, and reports the cause.
        else:
            seconds = self._unbroken_seconds(segment.audio)
        if seconds is None:
            return True
        start, end = segment.start or self._recipe.start, segment.end or self._recipe.end
        expected = min(end or seconds, seconds) - (start or 0)
        return abs(expected - done.seconds) > _ROUNDING_SECONDS
