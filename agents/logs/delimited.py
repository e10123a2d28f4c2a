"""Finding the header of a file of delimited text, and having pandas parse the rest."""

import csv
import io
import mmap
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TextIO, TypeAlias

import pandas as pd
from charset_normalizer import from_bytes

from motorlearn.agents.logs.units import ANGLE_UNITS, TIME_UNITS, unit_in

# How many of the wanted columns these labels hold.
Recogniser: TypeAlias = Callable[[Sequence[str]], int]

HEADER_WITHIN = 1000  # lines
_TOP = 2**18  # characters, in which the header is looked for
_SAMPLE = 2**13  # bytes, from which the encoding is judged
# Numbers say too little to rank encodings by, so those that spreadsheets write come in this order.
_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_8", "cp1252", "latin_1"]
_RUN = 6  # rows of numbers, by which the data have begun
_NUMERIC = re.compile(r"\s*[+\-−]?(?:\d+[.,:])*[.,]?\d+\.?(?:[eE][+\-−]?\d+)?\s*")
# A spreadsheet's errors, such as #N/A and #DIV/0!, are no comments.
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z]{3,}[/!?]|N/A|NV\b).*", re.MULTILINE)
_CROWDED = "it has more cells than the header"


def read_delimited(path: Path, recognise: Recogniser) -> tuple[pd.DataFrame, str, str]:
    """The cells, indexed by their lines; where their header is; and their decimal mark."""
    encoding = _encoding(path)
    with path.open(encoding=encoding, errors="replace") as file:
        top = file.read(_TOP).lstrip("\ufeff").split("\n", HEADER_WITHIN)[:HEADER_WITHIN]
        if "\0" in "".join(top[:_RUN]):
            raise ValueError(f"{path} is not a text file. Save the log as CSV.")
        skipped, labels, delimiter = _header(top, recognise, path)
        where = f", row {skipped}" * bool(skipped)
        if skipped < len(top) and _is_units(units := _split(top[skipped], delimiter)):
            pairs = zip(labels, units + [""] * len(labels), strict=False)
            labels, skipped = [_with_unit(*pair) for pair in pairs], skipped + 1
        body = "\n".join(top[skipped : skipped + 200])
        mark = "," if delimiter != "," and body.count(",") > body.count(".") else "."
        # pandas would take any more cells in the first row for an index.
        width = max(len(labels), len(_split(body.partition("\n")[0], delimiter)))
        file.seek(0)
        heading = sum(len(file.readline()) for _ in range(skipped))
        rows = _without_comments(file) if _last_comment(path) >= heading else file
        cells = _parse(rows, delimiter, mark, width + 1, skipped, path)
    for place in range(len(labels), cells.shape[1]):
        if (row := cells.pop(place).first_valid_index()) is not None:
            raise ValueError(f"{path}, row {row}: {_CROWDED}.")
    cells.columns = labels
    return cells, where, mark


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        raw = file.read(2 * _SAMPLE)
    end = (raw.find(b"\n", _SAMPLE) + 1) // 2 * 2 or len(raw)  # between two characters
    matches = from_bytes(raw[:end], steps=1, chunk_size=64, threshold=9, cp_isolation=_ENCODINGS)
    readable = [match.encoding for match in matches if re.search("[\r\n]", str(match))]
    return min(readable, key=_ENCODINGS.index, default=_ENCODINGS[-1])


def _last_comment(path: Path) -> int:
    """The place of the file's last #, or −1."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as raw:
        return raw.rfind(b"#")


def _without_comments(file: TextIO) -> TextIO:
    """pandas's own option would drop a row that begins with #N/A, and lose count of the lines."""
    return io.StringIO(_COMMENT.sub("", file.read()))


def _parse(
    rows: TextIO, delimiter: str, mark: str, width: int, skipped: int, path: Path
) -> pd.DataFrame:
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            cells = pd.read_csv(
                rows,
                sep=r"\s+" if delimiter == " " else delimiter,
                names=range(width),
                decimal=mark,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=[""],
            )
    except pd.errors.ParserError as error:
        if found := re.search(r"line (\d+), saw", str(error)):
            raise ValueError(f"{path}, row {skipped + int(found[1])}: {_CROWDED}.") from None
        raise ValueError(f"{path} has a quotation that never ends, or is damaged.") from error
    cells.index += skipped + 1
    return cells


def _split(line: str, delimiter: str) -> list[str]:
    return next(
        csv.reader([line[:100_000].strip(" ")], delimiter=delimiter, skipinitialspace=True), []
    )


def _is_units(cells: list[str]) -> bool:
    known = any(unit_in(f"[{x.strip('[]() ')}]", TIME_UNITS | ANGLE_UNITS) for x in cells)
    return not _count_numbers(cells) and (known or not "".join(cells).strip("-[]() "))


def _with_unit(label: str, unit: str) -> str:
    return f"{label} [{unit.strip('[]() ')}]" if unit.strip("-[]() ") else label


def _header(lines: list[str], recognise: Recogniser, path: Path) -> tuple[int, list[str], str]:
    """How many lines come before the data, the columns' labels, and the delimiter.

    The header is the line with the most of the named columns. Failing that, it is the last line of
    words that is as wide as the data; and failing that, the columns are numbered.
    """
    last = [line for line in lines if line.strip(" \t;|,")][-3:] or [""]
    # That which gives the most numbers. Decimal commas and the spaces in dates lose any tie.
    delimiter, typical = max(
        ((mark, _split(line, mark)) for mark in "\t;|, " for line in last),
        key=lambda option: (_count_numbers(option[1]), len(option[1]) > 1),
    )
    width, numbers = len(typical) - (typical[-1:] == [""]), _count_numbers(typical)
    words: list[tuple[int, list[str]]] = []
    data: list[tuple[int, list[str]]] = []
    for number, line in enumerate(lines, 1):
        cells = _split(line.lstrip("#% "), delimiter)
        if len(cells) < width or 2 * _count_numbers(cells) <= numbers:
            words.append((number, cells))
        elif len(data := [*data, (number, cells)]) > _RUN:
            break
    number, labels = max(words, key=lambda line: recognise(line[1]), default=(0, []))
    if recognise(labels):
        return number, labels, delimiter
    if not data:
        raise ValueError(f"{path}: none of the first {HEADER_WITHIN:,} rows is a header or data.")
    first, cells = data[0]
    above = [x for x in words if x[0] < first and len(x[1]) >= width and not _is_units(x[1])]
    if above and sum(map(bool, above[-1][1])) >= width - 1:  # A title has empty cells beside it.
        return *above[-1], delimiter
    counted = list(filter(None, cells)) == ["0", *numbered(numbers - 1)]  # as pandas numbers them
    return first - (not counted), numbered(width), delimiter


def _count_numbers(cells: list[str]) -> int:
    return sum(bool(_NUMERIC.fullmatch(cell)) for cell in cells)


def numbered(count: int) -> list[str]:
    return [str(place + 1) for place in range(count)]
