"""Who is in the ICU now. A census that fails raises an error; it is never an empty ward."""

import time
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from sepsis_cds.fhir_adapters.client import FhirClient, FhirError, Json, is_id
from sepsis_cds.fhir_adapters.elements import items, rough_time, text
from sepsis_cds.fhir_adapters.fetch import is_refusal
from sepsis_cds.fhir_adapters.lookups import (
    read_all,
    read_if_present,
    search_all,
    search_batched,
    search_by_id,
)
from sepsis_cds.fhir_adapters.patient_list import read_patient_list
from sepsis_cds.fhir_adapters.visit import Visit
from sepsis_cds.fhir_adapters.wards import Place, find_places
from sepsis_cds.models.errors import InputError

_MAX_MERGES = 5
_OVER = ("finished", "cancelled", "entered-in-error")


@dataclass(frozen=True)
class CensusSource:
    """Where several are given, the census holds the patients of all."""

    locations: Sequence[str] = ()
    group: str | None = None
    list_id: str | None = None
    file: Path | None = None


@dataclass(frozen=True)
class Bed:
    patient_id: str
    encounter_id: str | None
    unit: str
    bed: str
    admitted: float | None  # the start of the Encounter
    visit: Visit | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Census:
    beds: list[Bed]  # one for each patient
    location_ids: frozenset[str]
    problems: list[str]  # counted, and without patient data


def take_census(client: FhirClient, source: CensusSource, now: float | None = None) -> Census:
    taker = _Taker(client, time.time() if now is None else now)
    lists = []
    if source.group:
        lists.append(taker.group(source.group))
    if source.list_id:
        lists.append(taker.named_list(source.list_id))
    if source.file:
        lists.append((source.file.stem, read_patient_list(source.file)))
    places = find_places(client, source.locations) if source.locations or not lists else {}
    beds = taker.located(places) if places else []
    for unit, patient_ids in lists:
        beds += taker.listed(unit, patient_ids)
    beds = sorted(taker.merged(beds), key=lambda bed: (bed.unit, bed.bed, bed.patient_id))
    problems = [f"{what}: {count}" for what, count in taker.problems.items()]
    return Census(beds, frozenset(places), problems)


class _Taker:
    def __init__(self, client: FhirClient, now: float) -> None:
        self.client, self.now = client, now
        self.problems: Counter[str] = Counter()
        self._patients: dict[str, Json | None] = {}

    def group(self, group_id: str) -> tuple[str, list[str]]:
        group = self._configured("Group", group_id, "census_group")
        if group.get("active") is False or group.get("actual") is False:
            raise InputError("census_group is inactive or lists no actual members. Set another.")
        members = [
            member.get("entity")
            for member in items(group, "member")
            if member.get("inactive") is not True and self._covers_now(member)
        ]
        return text(group, "name") or text(group, "id"), self._patient_ids(members)

    def named_list(self, list_id: str) -> tuple[str, list[str]]:
        found = self._configured("List", list_id, "census_list")
        if found.get("status") in ("retired", "entered-in-error"):
            raise InputError("census_list is no longer current. Set another.")
        entries = [e.get("item") for e in items(found, "entry") if e.get("deleted") is not True]
        return text(found, "title") or text(found, "id"), self._patient_ids(entries)

    def located(self, places: dict[str, Place]) -> list[Bed]:
        beds = []
        for encounter in self._encounters_in(places):
            visit = self._visit(encounter)
            here = [places[key] for key in visit.location_ids if key in places]
            if not (visit.in_progress and here):
                continue
            if patient_id := self._subject(encounter):
                place = max(here, key=lambda place: place.depth)
                bed = place.name if place.depth else visit.location.removeprefix(place.unit)
                beds.append(
                    Bed(patient_id, visit.id, place.unit, bed.strip(", "), visit.start, visit)
                )
            else:
                self.problems["Encounters that name no Patient of this server"] += 1
        # Of two open Encounters, the later is the present stay.
        return sorted(beds, key=lambda bed: (bed.admitted or 0, bed.encounter_id), reverse=True)

    def listed(self, unit: str, patient_ids: list[str]) -> list[Bed]:
        self._look_up(patient_ids)
        known = [self._survivor(key) for key in patient_ids if self._patients[key] is not None]
        if patient_ids and not known:
            raise InputError(
                f"The FHIR server knows none of the patients of '{unit}'. "
                "List the ids of Patient resources, not medical record numbers."
            )
        if unknown := len(patient_ids) - len(known):
            self.problems["Listed patients whom the server does not know"] += unknown
        current = self._current_encounters(known)
        beds = []
        for patient_id in known:
            encounters = current.get(patient_id) or self._all_encounters(patient_id)
            visits = [visit for visit in map(self._visit, encounters) if visit.in_progress]
            statuses = {text(encounter, "status") for encounter in encounters}
            if visits:
                visit = max(visits, key=lambda v: (v.inpatient, v.start or 0, v.id))
                beds.append(Bed(patient_id, visit.id, unit, visit.location, visit.start, visit))
            elif "finished" in statuses and statuses.issubset(_OVER):
                self.problems["Listed patients left out, as their Encounters have ended"] += 1
            else:
                beds.append(Bed(patient_id, None, unit, "", None))
        return beds

    def merged(self, beds: list[Bed]) -> Iterable[Bed]:
        """The first bed of each patient, under the record that a merge left standing."""
        self._look_up([bed.patient_id for bed in beds])
        chosen: dict[str, Bed] = {}
        for bed in sorted(beds, key=lambda bed: self._survivor(bed.patient_id) != bed.patient_id):
            survivor = self._survivor(bed.patient_id)
            if survivor != bed.patient_id:
                self.problems["Encounters of merged patients, scored on the surviving record"] += 1
            chosen.setdefault(survivor, replace(bed, patient_id=survivor))
        return chosen.values()

    def _configured(self, kind: str, name: str, setting: str) -> Json:
        key = name.strip().removeprefix(f"{kind}/")
        if is_id(key) and (resource := read_if_present(self.client, kind, key)):
            return resource
        raise InputError(f"The FHIR server has no {kind} with the id {key!r}. Correct {setting}.")

    def _covers_now(self, member: Json) -> bool:
        start, end = (text(member, "period", edge) for edge in ("start", "end"))
        last = rough_time(end)
        whole_day = 0 if "T" in end else 86400
        return (rough_time(start) or 0) <= self.now and (not last or last + whole_day > self.now)

    def _patient_ids(self, references: Sequence[object]) -> list[str]:
        """An entry names a Patient, or an Encounter of one."""
        keys = [self.client.local_id(reference, "Encounter") for reference in references]
        encounters = read_all(self.client, "Encounter", set(filter(None, keys)))
        ids = [
            self._subject(encounters.get(key, {})) if key else self.client.local_id(to, "Patient")
            for key, to in zip(keys, references, strict=True)
        ]
        if references and not any(ids):
            raise InputError("No entry of the Group or List is a Patient or an Encounter of one.")
        if unusable := ids.count(None):
            self.problems["Entries that name no Patient of this server"] += unusable
        return list(dict.fromkeys(filter(None, ids)))

    def _encounters_in(self, places: dict[str, Place]) -> Iterable[Json]:
        def locations(encounter: Json) -> Iterable[str]:
            return self._visit(encounter).location_ids

        refused = False
        try:
            found = search_batched(
                self.client, "Encounter", "location", places.keys(), locations, status="in-progress"
            )
        except FhirError as error:
            if not is_refusal(error):
                raise
            found, refused = {}, True
        if found:
            return found.values()
        # No search finds a contained Location, so make sure that the ward is empty.
        try:
            return list(search_all(self.client, "Encounter", {"status": "in-progress"}))
        except FhirError as error:
            if not is_refusal(error):
                raise
            if refused:
                raise InputError(
                    f"{error} It cannot search Encounters by location. "
                    "Set `census_group`, `census_list` or `census_file` instead of Locations."
                ) from None
            return []

    def _current_encounters(self, patient_ids: list[str]) -> dict[str | None, Sequence[Json]]:
        """Those that batches find. Patients without one are then asked about one by one."""
        try:
            found = search_batched(
                self.client,
                "Encounter",
                "patient",
                patient_ids,
                lambda encounter: [self._subject(encounter)],
                status="in-progress",
            )
        except FhirError as error:
            if not is_refusal(error):
                raise
            return {}
        by_patient: dict[str | None, Sequence[Json]] = {}
        for encounter in found.values():
            key = self._subject(encounter)
            by_patient[key] = [*by_patient.get(key, ()), encounter]
        return by_patient

    def _all_encounters(self, patient_id: str) -> Sequence[Json]:
        try:
            found = list(search_all(self.client, "Encounter", {"patient": patient_id}))
        except FhirError as error:
            if not is_refusal(error):
                raise
            self.problems["Patients whose Encounters could not be read"] += 1
            return []
        return [encounter for encounter in found if self._subject(encounter) == patient_id]

    def _look_up(self, patient_ids: list[str]) -> None:
        """Keeps None for an unknown patient, and an empty record for one that cannot be read."""
        new = set(patient_ids) - self._patients.keys()
        self._patients |= search_by_id(self.client, "Patient", new)
        for key in new - self._patients.keys():
            try:
                self._patients[key] = read_if_present(self.client, "Patient", key)
            except FhirError as error:
                if error.status in (None, 401):
                    raise
                self._patients[key] = {}
                self.problems["Patients whose record could not be read"] += 1

    def _survivor(self, patient_id: str) -> str:
        current = patient_id
        for _ in range(_MAX_MERGES):
            successors = (
                self.client.local_id(link.get("other"), "Patient")
                for link in items(self._patients[current], "link")
                if link.get("type") == "replaced-by"
            )
            if not (successor := next(filter(None, successors), None)):
                return current
            self._look_up([successor])
            if self._patients[successor] is None:
                return current
            current = successor
        return patient_id  # The links run in a loop.

    def _subject(self, encounter: Json) -> str | None:
        return self.client.local_id(encounter.get("subject"), "Patient")

    def _visit(self, encounter: Json) -> Visit:
        return Visit.from_encounter(encounter, self.now)
