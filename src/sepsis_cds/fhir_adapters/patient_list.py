"""The file in which a site lists its ICU patients."""

import csv
import re
from pathlib import Path

from sepsis_cds.fhir_adapters.elements import is_id
from sepsis_cds.models.datasets.headers import Header, Spellings
from sepsis_cds.models.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
# Of several such columns, the first in this order holds the ids.
_COLUMNS = {
    "fhir id": ("patient fhir id",),
    "patient id": (),
    "patient": ("patients", "subject"),
    "id": (),
}
_SPELLINGS = Spellings(_COLUMNS)
_PREFIX = re.compile(r"^(https?://\S+/)?Patient/", re.IGNORECASE)


def read_patient_list(path: Path) -> list[str]:
    """The Patient ids in a table with a `patient` column, or in a file of one id a line."""
    data = _read(path)
    header = _SPELLINGS.find_header(data) or Header(-1, ",", ["patient"])
    names = [_SPELLINGS.match(cell)[0] for cell in header.cells]
    column = next(names.index(name) for name in _COLUMNS if name in names)
    ids = []
    for number, line in enumerate(data.splitlines()):
        cells = _cells(line, header.separator)
        cell = _PREFIX.sub("", cells[column]) if column < len(cells) else ""
        if not cell or cells[0].startswith("#") or _SPELLINGS.match(cell)[0]:
            continue
        if is_id(cell) and not any(cells[len(names) :]):
            ids.append(cell)
        elif number > header.line:  # above the header, it is a title
            # The line is not quoted, because this message reaches the log.
            raise InputError(
                f"{path}, line {number + 1}, holds no Patient id. Save it as UTF-8 text with one "
                "id a line, or as CSV with a header line that names a 'patient' column."
            )
    if not ids and header.line < 0:
        # Also what a file looks like while another program writes it.
        raise InputError(f"{path} is empty. For an empty ward, keep the header line 'patient'.")
    return list(dict.fromkeys(ids))


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read census_file {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB. List current patients.")
    return data


def _cells(line: bytes, separator: str) -> list[str]:
    text = line[: csv.field_size_limit()].decode("utf-8-sig", "replace")
    row = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
    return [cell.strip().strip(",;'\x1a") for cell in row]
