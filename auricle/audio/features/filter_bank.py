"""Sums a spectrum's bins into bands."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class FilterBank:
    """Of (bands, bins) weights, from the lowest band up. It computes in their type."""

    def __init__(self, filters: NDArray[Any]) -> None:
        # Each filter spans a few bins. A BLAS product would mostly multiply zeros, and leave its
        # threads spinning on the cores that the encoder needs next.
        used = [np.flatnonzero(weights) for weights in filters]
        self.bands, self._dtype, self._taps = len(filters), filters.dtype, []
        for tap in range(max(map(len, used))):
            # Filters widen with their pitch, so only the highest have many taps.
            first = next(band for band, bins in enumerate(used) if len(bins) > tap)
            places = [(band, used[band][tap : tap + 1]) for band in range(first, len(filters))]
            weights = np.array([[filters[band, bins].sum()] for band, bins in places])
            self._taps.append((first, np.array([bins.sum() for _, bins in places]), weights))

    def __call__(self, power: NDArray[Any]) -> NDArray[Any]:
        """From (frames, bins) to (bands, frames)."""
        by_bin = np.ascontiguousarray(power.T)
        sums = np.zeros((self.bands, len(power)), self._dtype)
        for lowest, bins, weights in self._taps:
            sums[lowest:] += weights * by_bin[bins]
        return sums
