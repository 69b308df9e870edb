"""A chart from a FHIR server, in as few requests as the server allows."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from itertools import islice
from urllib.parse import quote

from sepsis_cds.fhir_adapters.care import read_care
from sepsis_cds.fhir_adapters.chart import Chart, build_chart, window_start
from sepsis_cds.fhir_adapters.client import FhirClient, FhirError, id_batches, is_id
from sepsis_cds.fhir_adapters.elements import Resource, Subject, items, text
from sepsis_cds.fhir_adapters.mapping import CodeMap
from sepsis_cds.fhir_adapters.observations import PANEL_DEPTH, time_of
from sepsis_cds.fhir_adapters.visit import Visit

PAGE_SIZE = 1000  # a server with a lower cap sends smaller pages
SMALL_PAGE_SIZE = 200  # the cap of Oracle Health
MAX_CARE_RESOURCES = 2000
CARE_SEARCHES = {
    "conditions": ("Condition", {"_count": str(SMALL_PAGE_SIZE)}),
    "orders": ("ServiceRequest", {"status": "active,completed", "_count": str(SMALL_PAGE_SIZE)}),
}

_REFUSED = (400, 403, 404, 414, 422, 431, 501)
_CODE_CHARACTERS = 1700  # IIS, in front of some EHRs, refuses a query over 2,048


def fetch_chart(
    client: FhirClient, patient_id: str, mapping: CodeMap, now: float, visit: Visit | None = None
) -> Chart:
    """Raises FhirError unless the Patient and all the recent Observations could be read."""
    return build_chart(
        client.read("Patient", patient_id),
        fetch_observations(client, patient_id, mapping, now),
        fetch_care(client, patient_id, "conditions"),
        fetch_care(client, patient_id, "orders"),
        mapping,
        now,
        visit=visit,
        servers=(client.base_url,),
    )


def refresh_care(
    client: FhirClient, chart: Chart, mapping: CodeMap, now: float, visit: Visit | None = None
) -> Chart:
    """The chart with its diagnoses and orders read again."""
    conditions, orders = (fetch_care(client, chart.patient_id, key) for key in CARE_SEARCHES)
    return chart.with_care(read_care(conditions, orders, chart.subject, mapping, now, visit))


def fetch_care(client: FhirClient, patient_id: str, key: str) -> list[Resource] | None:
    """The "conditions" or "orders", or None if they cannot be read. They never block a score."""
    kind, params = CARE_SEARCHES[key]
    try:
        results = client.search(kind, {"patient": patient_id, **params})
        found: list[Resource] = list(islice(results, MAX_CARE_RESOURCES + 1))
    except FhirError:
        return None
    return found if len(found) <= MAX_CARE_RESOURCES else None


def fetch_observations(
    client: FhirClient, patient_id: str, mapping: CodeMap, now: float
) -> list[Resource]:
    params = recent_params(patient_id, now)
    try:
        found = search_by_code(client, params, mapping)
    except FhirError as error:
        if not is_refusal(error):
            raise
        found = search_by_category(client, params)
    else:
        # A server that does not understand the codes may answer with nothing instead of an error.
        if not found and _search_if_allowed(client, {**params, "category": "vital-signs"}):
            found = search_by_category(client, params)
    return with_members(client, patient_id, found, now)


def recent_params(patient_id: str, now: float) -> dict[str, str]:
    start = datetime.fromtimestamp(window_start(now), UTC)
    return {"patient": patient_id, "date": f"ge{start:%Y-%m-%dT%H:%M:%SZ}"}


def search_by_code(
    client: FhirClient, params: Mapping[str, str], mapping: CodeMap
) -> list[Resource]:
    return [
        resource
        for codes in _code_batches(mapping)
        for resource in client.search("Observation", {**params, "code": codes, "_count": PAGE_SIZE})
    ]


def search_by_category(client: FhirClient, params: Mapping[str, str]) -> list[Resource]:
    """One search a category, as US Core does not oblige a server to take several at once."""
    found: list[Resource] = []
    for category in ("vital-signs", "laboratory"):
        found += _search(client, {**params, "category": category})
    for category in ("survey", "exam"):
        found += _search_if_allowed(client, {**params, "category": category})
    return found


def with_members(
    client: FhirClient, patient_id: str, observations: list[Resource], now: float
) -> list[Resource]:
    """With the members of recent panels that the search did not return."""
    subject = Subject(patient_id, (client.base_url,))
    found, newest = list(observations), observations
    asked: set[str] = set()
    for _ in range(PANEL_DEPTH):
        wanted = {
            client.local_id(member, "Observation") or ""
            for panel in newest
            if "hasMember" in panel
            and subject.owns(panel)
            and (time_of(panel) or now) >= window_start(now)
            for member in items(panel, "hasMember")
        }
        if wanted:
            wanted -= asked | {text(resource, "id") for resource in found}
        if not (wanted := set(filter(is_id, wanted))):
            break
        asked |= wanted
        newest = list(_read_all(client, patient_id, wanted))
        found += newest
    return found


def is_refusal(error: FhirError) -> bool:
    """Whether the server rejected this form of the request, so that another might work."""
    return error.status in _REFUSED


def _read_all(client: FhirClient, patient_id: str, ids: set[str]) -> Iterator[Resource]:
    for batch in id_batches(ids):
        try:
            found = _search(client, {"patient": patient_id, "_id": batch})
        except FhirError as error:
            if not is_refusal(error):
                raise
            found = [member for key in batch.split(",") for member in _read_if_there(client, key)]
        yield from (resource for resource in found if text(resource, "id") in ids)


def _read_if_there(client: FhirClient, observation_id: str) -> list[Resource]:
    try:
        return [client.read("Observation", observation_id)]
    except FhirError as error:
        if error.status in (404, 410):
            return []
        raise


def _search(client: FhirClient, params: Mapping[str, str]) -> list[Resource]:
    return list(client.search("Observation", {**params, "_count": SMALL_PAGE_SIZE}))


def _search_if_allowed(client: FhirClient, params: Mapping[str, str]) -> list[Resource]:
    try:
        return _search(client, params)
    except FhirError as error:
        if is_refusal(error):
            return []
        raise


def _code_batches(mapping: CodeMap) -> Iterator[str]:
    batch: list[str] = []
    length = 0
    for code in mapping.search_codes:
        size = len(quote(code, safe="/:")) + 1
        if batch and length + size > _CODE_CHARACTERS:
            yield ",".join(batch)
            batch, length = [], 0
        batch.append(code)
        length += size
    yield ",".join(batch)
