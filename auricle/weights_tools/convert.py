"""Turns a checkpoint into an encoder-only GGUF file."""

from __future__ import annotations

import os
from contextlib import closing
from pathlib import Path

from ..errors import ModelError
from .gguf_writer import Progress, write_gguf
from .importing import import_model
from .source import Source
from .storage_types import requested_types, weight_type_named


def convert(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    dtype: str = "f16",
    revision: str | None = None,
) -> Path:
    """Writes the encoder of a hub id, checkpoint or GGUF file to `output`, and returns that path.

    `dtype` is f32, f16, bf16, q8_0, q5_1, q5_0, q4_1, q4_0, or q6_k to q2_k.
    """
    convert_source(Source.parse(source, revision), Path(output), dtype)
    return Path(output)


def convert_source(
    source: Source, output: Path, dtype: str, progress: Progress | None = None
) -> None:
    wanted = weight_type_named(dtype)
    if not output.absolute().parent.is_dir():
        raise ModelError(f"{output}: cannot be written: its folder does not exist")
    with closing(import_model(source)) as model:
        if output.exists() and any(output.samefile(file.path) for file in model.files):
            raise ModelError(f"{output}: is part of the source; choose another output")
        write_gguf(model, requested_types(model, wanted), output, progress)
