"""Writes pooled vectors as one table, and reads it back. Memory does not grow with the vectors."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.typing import NDArray

from ..aliases import Floats
from ..errors import CorpusError

TABLE_FORMATS = ("parquet", "npz", "jsonl")
_BYTES_AT_ONCE = 8 << 20


class TableRow(NamedTuple):
    id: str
    path: str
    duration: float


Vectors = Callable[[int], NDArray[Any]]


def check_can_use(format: str) -> None:
    if format == "parquet" and not find_spec("pyarrow"):
        raise CorpusError("Parquet needs pyarrow: install Auricle with its extra, `parquet`")


def write_table(file: BinaryIO, format: str, rows: Sequence[TableRow], vector: Vectors) -> None:
    """There must be at least one row. `vector` fetches a row's by its index."""
    step = max(_BYTES_AT_ONCE // vector(0).nbytes, 1)
    groups = (
        (
            rows[first : first + step],
            np.stack([*map(vector, range(len(rows))[first : first + step])]),
        )
        for first in range(0, len(rows), step)
    )
    if format == "parquet":
        _write_parquet(file, groups)
    elif format == "npz":
        _write_npz(file, rows, vector(0), groups)
    else:
        for some, vectors in groups:
            for row, values in zip(some, vectors, strict=True):
                line = json.dumps(row._asdict() | {"features": values.tolist()})
                file.write(line.encode() + b"\n")


def read_table(path: Path) -> tuple[list[str], list[str], Floats]:
    """The ids, the paths, and one flat vector for each row."""
    format = path.suffix.lower()[1:]
    check_can_use(format)
    try:
        if format == "parquet":
            import pyarrow.parquet

            with path.open("rb") as file:
                columns = pyarrow.parquet.ParquetFile(file).read()
            ids, paths = columns["id"].to_pylist(), columns["path"].to_pylist()
            values = columns["features"].combine_chunks()
            while hasattr(values, "flatten"):
                values = values.flatten()
            vectors = values.to_numpy()
        elif format == "npz":
            with np.load(path) as arrays:
                ids, paths, vectors = (
                    arrays["id"].tolist(),
                    arrays["path"].tolist(),
                    arrays["features"],
                )
        else:
            with path.open("rb") as file:
                rows = [
                    (r["id"], r["path"], np.float32(r["features"])) for r in map(json.loads, file)
                ]
            ids, paths, vectors = map(list, zip(*rows, strict=True))
        return ids, paths, np.asarray(vectors, np.float32).reshape(len(ids), -1)
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile):
        raise CorpusError(f"{path}: is not a table that `auricle embed` wrote") from None


def _write_parquet(
    file: BinaryIO, groups: Iterator[tuple[Sequence[TableRow], NDArray[Any]]]
) -> None:
    import pyarrow
    import pyarrow.parquet

    writer = None
    for rows, vectors in groups:
        features = pyarrow.array(vectors.reshape(-1))
        for size in reversed(vectors.shape[1:]):
            features = pyarrow.FixedSizeListArray.from_arrays(features, size)
        table = pyarrow.table(
            {
                "id": [_unicode(row.id) for row in rows],
                "path": [_unicode(row.path) for row in rows],
                "duration": [row.duration for row in rows],
                "features": features,
            }
        )
        writer = writer or pyarrow.parquet.ParquetWriter(file, table.schema, use_dictionary=False)
        writer.write_table(table)
    if writer:
        writer.close()


def _unicode(name: str) -> str:
    """Parquet holds only UTF-8, which a file's name need not be."""
    return name.encode(errors="backslashreplace").decode()


def _write_npz(
    file: BinaryIO,
    rows: Sequence[TableRow],
    example: NDArray[Any],
    groups: Iterator[tuple[Sequence[TableRow], NDArray[Any]]],
) -> None:
    with zipfile.ZipFile(file, "w") as archive:

        def add(name: str, dtype: str, shape: tuple[int, ...], parts: Iterator[Any]) -> None:
            # ZipInfo's fixed date keeps equal tables equal.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                header = {"descr": dtype, "fortran_order": False, "shape": (len(rows), *shape)}
                write_array_header_1_0(member, header)
                for part in parts:
                    member.write(np.asarray(part, dtype).tobytes())

        for index, name in enumerate(TableRow._fields):
            column: list[Any] = [row[index] for row in rows]
            dtype = "<f8" if name == "duration" else f"<U{max(map(len, column))}"
            add(name, dtype, (), (column[i : i + 1024] for i in range(0, len(rows), 1024)))
        add("features", example.dtype.str, example.shape, (vectors for _, vectors in groups))
