"""What a model is fed, and how that lies in time."""

from __future__ import annotations

from abc import ABC, abstractmethod

from ...aliases import Floats, Padding


class FrontEnd(ABC):
    """Turns a window's samples into rows of input. A frame is a row of the encoder's output."""

    sample_rate: int
    hop: int  # samples from one frame to the next
    overhang: int = 0  # samples that a frame reads ahead, past its hop
    rows_per_frame: int
    context: int  # frames in the default window
    max_context: int
    pads: bool  # whether `padding` applies

    @property
    def frame_rate(self) -> float:
        return self.sample_rate / self.hop

    def window_samples(self, frames: int) -> int:
        return frames * self.hop + self.overhang

    def normalising(self, normalises: bool) -> FrontEnd:
        """The same, but with its samples normalised or not."""
        raise ValueError("normalize does not apply: this model never normalises its samples")

    @abstractmethod
    def __call__(self, samples: Floats, padding: Padding) -> Floats:
        """The (rows, channels) to feed."""

    @abstractmethod
    def frames_with_audio(self, samples: int) -> int: ...

    @abstractmethod
    def frames_from_rows(self, rows: int) -> int: ...

    @abstractmethod
    def window_rows(self, frames: int) -> int: ...
