"""An encoder in the shape that Ray Data's `map_batches` takes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..aliases import Precision
from ..encoding.encoder import load, model_file_of
from ..encoding.finishing import clip_head_for
from ..encoding.options import EncodeOptions

if TYPE_CHECKING:
    from typing_extensions import Unpack


class BatchEncoder:
    """Adds a column of features to a batch. Pass the class, so that each actor loads one encoder.

    `column` holds anything that `encode` takes. Pooled features come as one array; frames, whose
    number varies, as an array of arrays.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "openai/whisper-base",
        *,
        column: str = "path",
        output_column: str = "features",
        device: str = "auto",
        precision: Precision = "fast",
        threads: int | None = None,
        revision: str | None = None,
        adapter: str | None = None,
        **options: Unpack[EncodeOptions],
    ) -> None:
        # Ray says in this variable how many CPUs the actor reserved.
        reserved = os.environ.get("OMP_NUM_THREADS", "")
        threads = threads or (int(reserved) or None if reserved.isdecimal() else None)
        self._encoder = load(
            model,
            device=device,
            precision=precision,
            threads=threads,
            revision=revision,
            adapter=adapter,
        )
        self._column, self._output_column = column, output_column
        # Spans may come as an iterator, which would serve only the first batch.
        if (spans := options.get("spans")) is not None:
            options["spans"] = list(spans)
        self._options = options

    @property
    def _is_pooled(self) -> bool:
        head = clip_head_for(model_file_of(self._encoder), self._options)
        return isinstance(self._options.get("pool"), str) or bool(head)

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        results = list(self._encoder.encode_many(batch[self._column], **self._options))
        if results and self._is_pooled:
            return {**batch, self._output_column: np.stack(results)}
        return {**batch, self._output_column: np.fromiter(results, object, len(results))}
