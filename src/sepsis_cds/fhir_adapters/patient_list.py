"""The file in which a site lists its ICU patients."""

import re
from pathlib import Path

from sepsis_cds.fhir_adapters.client import is_id
from sepsis_cds.models.errors import InputError

MAX_FILE_BYTES = 16 * 2**20
_HEADERS = ("patient_id", "patient_fhir_id", "fhir_id", "patients", "subject")
_PREFIX = re.compile(r"(https?://\S+/)?Patient/", re.IGNORECASE)


def read_patient_list(path: Path) -> list[str]:
    """The Patient ids in a table with a `patient` column, or in a file of one id a line."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read census_file {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES // 2**20} MiB. List current patients.")
    lines = (line.strip() for line in data.decode("utf-8-sig", "replace").splitlines())
    cells = [_id_in(line) for line in lines if line.strip(",;") and not line.startswith("#")]
    if not cells:
        # Also what a file looks like while another program writes it.
        raise InputError(f"{path} is empty. For an empty ward, keep the header line 'patient'.")
    if all(map(is_id, cells)):
        return list(dict.fromkeys(cell for cell in cells if not _is_header(cell)))
    return _from_table(path, data)


def _from_table(path: Path, data: bytes) -> list[str]:
    from sepsis_cds.models.datasets.tables import Spellings, parse_table  # Slow to import.

    try:
        table = parse_table(str(path), data, Spellings({"patient": _HEADERS, "id": ()}))
    except InputError:
        # The reader's own message may quote the file, and this one reaches the log.
        raise InputError(
            f"Cannot read {path} as a patient list. Save it as UTF-8 text with one Patient id a "
            "line, or as CSV with a header line that names one 'patient' column."
        ) from None
    column = "patient" if "patient" in table else "id"
    ids = [(row, _id_in(cell)) for row, cell in enumerate(table.text(column)) if cell]
    for row, patient_id in ids:
        if not is_id(patient_id):
            raise table.error(row, "the patient is not a FHIR id. Correct or remove the line.")
    return list(dict.fromkeys(patient_id for _, patient_id in ids))


def _id_in(cell: str) -> str:
    cell = cell.strip(",;").strip("\"' ")
    return cell[match.end() :] if (match := _PREFIX.match(cell)) else cell


def _is_header(cell: str) -> bool:
    plain = re.sub(r"[_.-]", "", cell.lower())
    return plain in ("patient", "id", *(header.replace("_", "") for header in _HEADERS))
