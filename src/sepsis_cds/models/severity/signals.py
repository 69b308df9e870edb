"""What the index reads from a timeline, and in which direction each reading is worse."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf

import numpy as np

from sepsis_cds.models.timeline import LOOKBACK_HOURS, Floats, Values
from sepsis_cds.models.variables import BY_NAME, COLUMN

_LONGEST_COLLECTION_HOURS = 24
_FIO2_HOURS = BY_NAME["FiO2"].fresh_hours

# No value inside its range adds to the index, and further outside never adds less. Urine is in
# mL/h. A variable that is not listed takes the middle half of its training values as normal.
# fmt: off
NORMAL: dict[str, tuple[float, float]] = {
    "HR": (50, 90), "O2Sat": (95, inf), "Temp": (36.1, 37.8), "SBP": (105, 155), "MAP": (70, 110),
    "DBP": (50, 95), "Resp": (10, 20), "EtCO2": (35, 45), "BaseExcess": (-2, 3), "HCO3": (22, 29),
    "FiO2": (-inf, 0.3), "pH": (7.35, 7.46), "PaCO2": (35, 45), "SaO2": (95, inf),
    "AST": (-inf, 40), "BUN": (-inf, 20), "Alkalinephos": (-inf, 130), "Calcium": (8.5, 10.3),
    "Chloride": (98, 107), "Creatinine": (-inf, 1.1), "Bilirubin_direct": (-inf, 0.3),
    "Glucose": (70, 140), "Lactate": (-inf, 1.5), "Magnesium": (1.6, 2.4), "Phosphate": (2.5, 4.5),
    "Potassium": (3.5, 5), "Bilirubin_total": (-inf, 1.2), "TroponinI": (-inf, 0.04),
    "Hct": (33, 50), "Hgb": (11, 17), "PTT": (-inf, 35), "WBC": (4, 11), "Fibrinogen": (200, 450),
    "Platelets": (150, 450), "GCS": (15, inf), "Urine": (60, inf), "MechVent": (-inf, 0),
    "PaO2": (80, inf), "Sodium": (135, 145), "Albumin": (3.5, inf), "ALT": (-inf, 45),
    "TroponinT": (-inf, 0.02), "PaO2/FiO2": (300, inf),
}
# fmt: on


@dataclass(frozen=True)
class Signal:
    name: str
    sources: tuple[str, ...]  # variables, the main one first
    formula: Callable[..., Floats] | None = None
    reach_hours: int = 0  # how far back one reading looks

    @property
    def span_hours(self) -> int:
        """How long a reading may count, so that nothing older than the lookback does."""
        return LOOKBACK_HOURS - self.reach_hours

    def is_among(self, variables: Sequence[str]) -> bool:
        return self.sources[0] in variables

    def read(self, values: Values) -> Floats:
        """A value for each hour, NaN where there is none."""
        columns = [values[:, COLUMN[name]].astype(np.float64) for name in self.sources]
        return self.formula(*columns) if self.formula else columns[0]


def _saturation(oximeter: Floats, blood_gas: Floats) -> Floats:
    return np.where(np.isnan(oximeter), blood_gas, oximeter)


def _mean_pressure(mean: Floats, systolic: Floats, diastolic: Floats) -> Floats:
    return np.where(np.isnan(mean), (systolic + 2 * diastolic) / 3, mean)


def _urine_rate(volume: Floats) -> Floats:
    """mL/h since the previous entry, so that emptying the bag less often is not more urine."""
    charted = np.flatnonzero(~np.isnan(volume))
    hours = charted[1:] - charted[:-1]
    rate = np.full(len(volume), np.nan)
    rate[charted[1:]] = np.where(
        hours <= _LONGEST_COLLECTION_HOURS, volume[charted[1:]] / hours, np.nan
    )
    return rate


def _oxygenation(fio2: Floats, pao2: Floats) -> Floats:
    hours = np.arange(len(fio2))
    newest = np.maximum.accumulate(np.where(np.isnan(fio2), 0, hours))
    return pao2 / np.where(hours - newest <= _FIO2_HOURS, fio2[newest], np.nan)


SIGNALS = {name: Signal(name, (name,)) for name in BY_NAME if name != "SaO2"} | {
    "O2Sat": Signal("O2Sat", ("O2Sat", "SaO2"), _saturation),
    "MAP": Signal("MAP", ("MAP", "SBP", "DBP"), _mean_pressure),
    "Urine": Signal("Urine", ("Urine",), _urine_rate, _LONGEST_COLLECTION_HOURS),
    "PaO2/FiO2": Signal("PaO2/FiO2", ("FiO2", "PaO2"), _oxygenation, _FIO2_HOURS),
}
