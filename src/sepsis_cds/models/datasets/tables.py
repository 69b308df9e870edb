"""A CSV, TSV or parquet table, however it was saved."""

import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from sepsis_cds.models.datasets import cells
from sepsis_cds.models.errors import InputError
from sepsis_cds.models.timeline import HOUR, Floats

# Our name for a column -> other names that it may have.
Columns = Mapping[str, Iterable[str]]

LINE = "#line"
MAX_PARQUET_ROWS = 10_000_000
_HEAD_BYTES, _HEAD_LINES = 65536, 30
_WITH_UNIT = re.compile(r"([^(\[]+)(?:\((.*)\)|\[(.*)\])")
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


@dataclass(frozen=True)
class Table:
    """The known columns under our names, without empty rows."""

    name: str
    frame: pl.DataFrame
    units: Mapping[str, str] = field(default_factory=dict)  # from headers such as "Temp (F)"
    unknown: tuple[str, ...] = ()

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, column: str) -> bool:
        return column in self.frame.columns

    def require(self, *columns: str) -> None:
        for column in columns:
            if column not in self:
                raise InputError(f"{self.name} has no '{column}' column. Add one.")

    def error(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.name}, line {self.frame[LINE][int(row)]}: {problem}")

    def text(self, column: str) -> pl.Series:
        """Trimmed text; null where empty."""
        series = self.frame[column]
        if series.dtype.is_float() and (series.fill_nan(None) % 1 == 0).all():
            series = series.cast(pl.Int64, strict=False)
        return series.cast(pl.String).str.strip_chars().replace("", None)

    def numbers(self, column: str, words: Mapping[str, str] | None = None) -> Floats:
        """NaN where empty. A cell that is no number is an error."""
        numbers, unreadable = self.readable_numbers(column, words)
        for row in [*unreadable, *np.flatnonzero(np.isinf(numbers))][:1]:
            cell = str(self.frame[column][int(row)])[:40]
            raise self.error(row, f"'{cell}' in {column} is not a number. Correct it.")
        return numbers

    def readable_numbers(
        self, column: str, words: Mapping[str, str] | None = None
    ) -> tuple[Floats, list[int]]:
        """NaN where empty or unreadable, and the rows that are unreadable."""
        series = self.frame[column]
        if series.dtype == pl.Duration:
            series = series.dt.total_milliseconds() / (1000 * HOUR)
        if series.dtype.is_numeric() or series.dtype == pl.Boolean:
            return series.cast(pl.Float64).to_numpy(), []
        series = series.cast(pl.String)
        spellings = series.drop_nulls().unique(maintain_order=True)
        text = cells.tidy(spellings)
        with self._locating(column):
            parsed = cells.parse_numbers(
                text.str.to_lowercase().replace(words or _WORDS), self._marks
            )
        unreadable = spellings.filter(parsed.is_null() & text.is_not_null())
        numbers = series.replace_strict(spellings, parsed, default=None, return_dtype=pl.Float64)
        return numbers.to_numpy(), series.is_in(unreadable.implode()).arg_true().to_list()

    def times(self, column: str) -> Floats:
        """Seconds since the Unix epoch; NaN where empty. Times without a zone are UTC."""
        series = self.frame[column]
        if series.dtype in (pl.Datetime, pl.Date):
            return series.dt.epoch("us").to_numpy() / 1e6
        with self._locating(column):
            return cells.parse_times(cells.tidy(series)).to_numpy()

    @cached_property
    def _marks(self) -> set[str]:
        columns = self.frame.drop("stay", "site", strict=False).iter_columns()
        return cells.decimal_marks(column for column in columns if column.dtype == pl.String)

    @contextmanager
    def _locating(self, column: str) -> Iterator[None]:
        try:
            yield
        except cells.CellError as error:
            cell, problem = error.args
            row = (cells.tidy(self.frame[column]) == cell).arg_max() or 0
            raise self.error(row, f"'{cell[:40]}' in {column} {problem}") from None


class Header(NamedTuple):
    line: int  # from 0
    separator: str
    cells: list[str]


class Spellings:
    """Matches headers to our names, whatever their case, spaces and punctuation."""

    def __init__(self, columns: Columns) -> None:
        self._names = {
            key_of(spelling): name
            for name, others in columns.items()
            for spelling in (name, *others)
        }

    def match(self, header: str) -> tuple[str | None, str]:
        """Our name for a header, and the unit that it gives in brackets."""
        if found := _WITH_UNIT.fullmatch(header.strip()):
            return self._names.get(key_of(found[1])), (found[2] or found[3] or "").strip()
        return self._names.get(key_of(header)), ""

    def find_header(self, data: bytes) -> Header | None:
        """The line near the top, and the separator, that give the most known names."""
        best, most = None, 0
        lines = [line.decode("utf-8-sig", "replace") for line in data[:_HEAD_BYTES].splitlines()]
        for number, line in enumerate(lines[:_HEAD_LINES]):
            for separator in ",;\t|":
                row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
                known = len({self.match(cell)[0] for cell in row} - {None})
                if known > most:
                    best, most = Header(number, separator, row), known
            if most > 3:
                break
        return best


def read_table(path: Path, columns: Columns) -> Table:
    try:
        return parse_table(str(path), path.read_bytes(), Spellings(columns))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_table(
    name: str, data: bytes, spellings: Spellings, numeric: Collection[str] = ()
) -> Table:
    """Naming the `numeric` columns changes no result, but reads a clean file much faster."""
    try:
        if data.startswith(b"PAR1"):
            return _parse_parquet(name, data, spellings)
        return _parse_text(name, data, spellings, numeric)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).strip().splitlines()[0][:120]
        raise InputError(f"{name} is not a readable table ({cause}). Export it again.") from None


def _parse_parquet(name: str, data: bytes, spellings: Spellings) -> Table:
    if pl.scan_parquet(data).select(pl.len()).collect().item() > MAX_PARQUET_ROWS:
        raise InputError(f"{name} has over {MAX_PARQUET_ROWS:,} rows. Split it by stay.")
    headers = list(pl.read_parquet_schema(io.BytesIO(data)))
    known, units, unknown = _match(name, headers, spellings)
    frame = pl.read_parquet(data, columns=[headers[place] for place in known])
    frame = frame.select(pl.nth(n).alias(column) for n, column in enumerate(known.values()))
    for column, dtype in frame.schema.items():
        if dtype.is_nested() or dtype == pl.Binary:
            raise InputError(f"{name}: {column} holds {dtype}. Store one plain value in a cell.")
    return Table(name, _without_empty_rows(frame.with_row_index(LINE, 1)), units, unknown)


def _parse_text(name: str, data: bytes, spellings: Spellings, numeric: Collection[str]) -> Table:
    try:
        data.decode()
    except UnicodeDecodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8.") from None
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    header = spellings.find_header(data)
    if header is None:
        problem = "has no header row with a known column name" if data.strip() else "is empty"
        raise InputError(f"{name} {problem}. The first row must name the columns.")
    known, units, unknown = _match(name, header.cells, spellings)
    _refuse_cut_off(name, data, header)
    # One spare column shows the rows whose cells have slipped to the right.
    columns = [known.get(place, f"#{place}") for place in range(len(header.cells) + 1)]
    body = b"".join(data.split(b"\n", header.line + 1)[header.line + 1 :])
    body = header.separator.join(columns).encode() + b"\n" + body

    def read(floats: Collection[str]) -> pl.DataFrame:
        return pl.read_csv(
            body,
            separator=header.separator,
            schema={column: pl.Float64 if column in floats else pl.String for column in columns},
            columns=[*known, len(header.cells)],
            null_values=["NA", "NULL"],
            truncate_ragged_lines=True,
        ).with_row_index(LINE, header.line + 2)

    try:
        frame = read(numeric)
    except pl.exceptions.ComputeError:
        frame = read(())
    for line in frame.filter(pl.col(columns[-1]).str.strip_chars() != "")[LINE].head(1):
        raise InputError(
            f"{name}, line {line} has more cells than the header. "
            f"Put quotes round any cell that contains {header.separator!r}."
        )
    frame = _without_empty_rows(frame.drop(columns[-1]))
    repeats_header = pl.all_horizontal(
        pl.col(column).str.strip_chars(" \ufeff").eq_missing(header.cells[place].strip())
        for place, column in known.items()
    )
    if pl.Float64 not in frame.dtypes:
        frame = frame.filter(~repeats_header)
    return Table(name, frame, units, unknown)


def _match(
    name: str, headers: list[str], spellings: Spellings
) -> tuple[dict[int, str], dict[str, str], tuple[str, ...]]:
    places: dict[str, int] = {}
    units, unknown = {}, []
    for place, header in enumerate(headers):
        column, unit = spellings.match(header)
        if column is None:
            unknown.append(header.strip())
        elif column in places:
            raise InputError(
                f"{name}: the columns '{headers[places[column]]}' and '{header}' both mean "
                f"{column}. Keep one."
            )
        else:
            places[column] = place
            if unit:
                units[column] = unit
    if not places:
        raise InputError(f"{name} has no column with a known name. Rename its columns.")
    return {place: column for column, place in places.items()}, units, tuple(filter(None, unknown))


def _refuse_cut_off(name: str, data: bytes, header: Header) -> None:
    """Some programs leave out empty last cells, but not on the unfinished last line alone."""
    separator, full = header.separator.encode(), len(header.cells) - 1
    *earlier, last = data[-_HEAD_BYTES:].split(b"\n")[-_HEAD_LINES:]
    if 0 < last.count(separator) < full and all(
        line.count(separator) >= full for line in earlier[1:]
    ):
        raise InputError(f"{name} stops in the middle of its last row. Copy or export it again.")


def _without_empty_rows(frame: pl.DataFrame) -> pl.DataFrame:
    filled = (
        pl.col(column).str.strip_chars(" \t\x1a\xa0") != ""
        if dtype == pl.String
        else pl.col(column).is_not_null()
        for column, dtype in frame.drop(LINE).schema.items()
    )
    keep = frame.select(pl.any_horizontal(filled).fill_null(False)).to_series()
    return frame if keep.all() else frame.filter(keep)


def key_of(header: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", header).lower())
