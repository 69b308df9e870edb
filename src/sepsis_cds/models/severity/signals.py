"""What the index reads from a timeline, and in which direction each reading is worse."""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf

import numpy as np

from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Values
from sepsis_cds.models.variables import BY_NAME, COLUMN

OXYGENATION = "PaO2/FiO2"
_LONGEST_COLLECTION_HOURS = 24
_FIO2_HOURS = BY_NAME["FiO2"].fresh_hours

# No value inside its range adds to the index, and further outside never adds less.
# fmt: off
NORMAL: dict[str, tuple[float, float]] = {
    "HR": (55, 85), "O2Sat": (95, inf), "Temp": (36.5, 37.5), "SBP": (115, 150), "MAP": (75, 105),
    "DBP": (55, 95), "Resp": (10, 18), "EtCO2": (35, 45), "BaseExcess": (-2, 3), "HCO3": (23, 29),
    "FiO2": (-inf, 0.3), "pH": (7.35, 7.45), "PaCO2": (37, 45), "SaO2": (95, inf),
    "AST": (-inf, 40), "BUN": (-inf, 14), "Alkalinephos": (-inf, 110), "Calcium": (8.5, 10.3),
    "Chloride": (98, 107), "Creatinine": (-inf, 1.1), "Bilirubin_direct": (-inf, 0.3),
    "Glucose": (75, 120), "Lactate": (-inf, 1.2), "Magnesium": (1.7, 2.2), "Phosphate": (2.5, 4.5),
    "Potassium": (3.6, 4.8), "Bilirubin_total": (-inf, 1), "TroponinI": (-inf, 0.04),
    "Hct": (33, 48), "Hgb": (11, 16), "PTT": (-inf, 35), "WBC": (4.5, 11), "Fibrinogen": (200, 450),
    "Platelets": (150, 450), "GCS": (15, inf), "Urine": (80, inf), "MechVent": (-inf, 0),
    "PaO2": (85, inf), "Sodium": (136, 143), "Albumin": (3.5, inf), "ALT": (-inf, 45),
    "TroponinT": (-inf, 0.02), OXYGENATION: (350, inf),
}
# fmt: on


@dataclass(frozen=True)
class Signal:
    name: str
    needs: tuple[str, ...]  # variables; the first is named as the driver
    reach_hours: int = 0  # how far back one reading looks

    @property
    def span_hours(self) -> int:
        """How long a reading may count, so that nothing older than the lookback does."""
        return LOOKBACK_HOURS - self.reach_hours

    def read(self, values: Values) -> Floats:
        """A value for each hour, NaN where there is none."""
        if self.name == "Urine":
            return _urine_rate(values)
        if self.name == OXYGENATION:
            return _oxygenation(values)
        return values[:, COLUMN[self.name]].astype(np.float64)


SIGNALS = {name: Signal(name, (name,)) for name in BY_NAME} | {
    "Urine": Signal("Urine", ("Urine",), _LONGEST_COLLECTION_HOURS),
    OXYGENATION: Signal(OXYGENATION, ("PaO2", "FiO2"), _FIO2_HOURS),
}


def signals_of(variables: Iterable[str]) -> list[Signal]:
    available = set(variables)
    return [signal for signal in SIGNALS.values() if available.issuperset(signal.needs)]


def _urine_rate(values: Values) -> Floats:
    """mL/h since the previous entry, so that emptying the bag less often is not more urine."""
    volume = values[:, COLUMN["Urine"]]
    charted = np.flatnonzero(~np.isnan(volume))
    hours = np.diff(charted)
    rate = np.full(len(values), np.nan)
    rate[charted[1:]] = np.where(
        hours <= _LONGEST_COLLECTION_HOURS, volume[charted[1:]] / hours, np.nan
    )
    return rate


def _oxygenation(values: Values) -> Floats:
    fio2 = values[:, COLUMN["FiO2"]].astype(np.float64)
    hours = np.arange(len(values))
    newest = np.maximum.accumulate(np.where(np.isnan(fio2), 0, hours))
    current = np.where(hours - newest <= _FIO2_HOURS, fio2[newest], np.nan)
    return values[:, COLUMN["PaO2"]] / current
