"""Reads what kohort-bench --json writes."""

import json
import math
from dataclasses import dataclass
from pathlib import Path


class BadResults(Exception):
    pass


@dataclass(frozen=True)
class Row:
    bytes: int
    kohort_us: float
    mpi_us: float

    @property
    def speed_up(self) -> float:
        return self.mpi_us / self.kohort_us


@dataclass(frozen=True)
class Run:
    path: Path
    collective: str
    ranks: int
    buffers: str
    idle: bool
    mpi: str
    rows: list[Row]


def _field(record: object, name: str, kinds: tuple[type, ...]):
    value = record.get(name) if isinstance(record, dict) else None
    if type(value) not in kinds:
        raise ValueError(f'"{name}" is missing, or is not of type {kinds[0].__name__}')
    return value


def _row(record: object) -> Row:
    row = Row(_field(record, "bytes", (int,)), *(_field(record, name, (float, int)) for name in ("kohort_us", "mpi_us")))
    if row.bytes < 0 or not (0 < row.kohort_us < math.inf and 0 < row.mpi_us < math.inf):
        raise ValueError("a size is negative, or a time is not positive")
    if _field(record, "wrong", (int,)) != 0:
        raise ValueError(f"the run had wrong results at {row.bytes} bytes")
    return row


def load(path: Path) -> Run:
    try:
        data = json.loads(path.read_bytes())
        if (version := _field(data, "kohort_bench_version", (int,))) != 1:
            raise ValueError(f"it has version {version}, and this script reads version 1")
        rows = sorted(map(_row, _field(data, "results", (list,))), key=lambda row: row.bytes)
        if not rows:
            raise ValueError("it has no results")
        kinds = {"collective": str, "ranks": int, "buffers": str, "idle": bool, "mpi": str}
        return Run(path, rows=rows, **{name: _field(data, name, (kind,)) for name, kind in kinds.items()})
    except (OSError, ValueError, RecursionError) as error:
        raise BadResults(f"{path}: {error}") from error


def size_name(size: float) -> str:
    unit = max(power for power in range(4) if power == 0 or size >= 1024**power)
    return f"{size / 1024**unit:g} {('B', 'KiB', 'MiB', 'GiB')[unit]}"
