"""A Quantity's unit, from its UCUM code or its display text, and never from a guess."""

import re
import unicodedata
from collections.abc import Mapping

from sepsis_cds.models.variables import Variable

UCUM = "http://unitsofmeasure.org"

# UCUM code -> what sites write for it, after `_plain`. A spelling may stand under several codes,
# since only the units that the variable can have are tried: G/L is grams of haemoglobin and
# billions of platelets.
_SPELLINGS = {
    "/min": "1/min bpm beats/min beat/min beats/minute breaths/min breath/min breaths/minute "
    "br/min resp/min insp/min /minute min-1 counts/min",
    "%": "percent %o2",
    "1": "fraction ratio",
    "Cel": "c °c degc degreec degreesc celsius degreecelsius degreescelsius centigrade",
    "[degF]": "f °f degf degreef degreesf fahrenheit degreefahrenheit degreesfahrenheit",
    "K": "kelvin",
    "mm[Hg]": "mmhg mm(hg) mm/hg torr millimeterofmercury millimetersofmercury",
    "mmol/L": "mmole/l mmoles/l millimole/l",
    "umol/L": "micromol/l micromole/l mcmol/l",
    "g/dL": "gm/dl g/100ml",
    "mg/dL": "mg/100ml mg%",
    "ug/L": "mcg/l",
    "U/L": "unit/l units/l",
    "[IU]/L": "iu/l intunit/l intunits/l",
    "10*3/uL": "k/ul k/mcl 10*3/mcl thou/ul thous/ul thousand/ul thousands/ul thou/mcl 1000/ul",
    "10*3/mm3": "k/mm3 k/cumm thou/mm3 thou/cumm 10*3/cumm",
    "10*9/L": "g/l giga/l",
    "/uL": "cells/ul /mcl cells/mcl",
    "/mm3": "cells/mm3 /cumm cells/cumm",
    "s": "sec secs second seconds",
    "[pH]": "ph phunit phunits unit units",
    "{score}": "score point points",
    "mL/h": "ml/hr ml/hour cc/hr",
    "mL": "cc cm3 milliliter milliliters millilitre millilitres",
}
# A pure number has no unit to state.
_UNITLESS = frozenset({"1", "[pH]", "{score}"})
_POWER = re.compile(r"^[x\u00d7*]?10(?:\^|\*\*?|e|\()?([39])\)?(?=/)")
_ANNOTATION = re.compile(r"\{[^{}]*\}")

Conversion = tuple[float, float]  # canonical = value * factor + offset


def _plain(spelling: str) -> str:
    """Without the differences of case, spacing and typography that change no meaning."""
    plain = unicodedata.normalize("NFKC", spelling.replace("\u00ba", "°")).lower()
    plain = "".join(plain.replace(" per ", "/").replace("\u03bc", "u").split())
    return _POWER.sub(r"10*\1", plain)


def _named(variable: Variable, spelling: str, site: Mapping[str, str]) -> Conversion | None:
    plain = _plain(site.get(spelling, spelling))
    candidates = {plain, _ANNOTATION.sub("", plain) or "1"}
    for unit, conversion in {variable.unit: (1.0, 0.0), **variable.conversions}.items():
        if candidates & {_plain(unit), *_SPELLINGS.get(unit, "").split()}:
            return conversion
    return None


def find_conversion(
    variable: Variable, system: str, code: str, display: str, site: Mapping[str, str]
) -> Conversion | str:
    """How to reach the variable's canonical unit, or else what is wrong with the unit."""
    if not code and not display:
        return (1.0, 0.0) if variable.unit in _UNITLESS else "no unit"
    by_code = _named(variable, code, site) if code else None
    by_display = _named(variable, display, site) if display else None
    if by_code and by_display and by_code != by_display:
        return "unit code and text disagree"
    # A UCUM code that does not fit is a different unit, whatever the text says.
    code_is_binding = code and system in ("", UCUM)
    return by_code or (None if code_is_binding else by_display) or "unknown unit"
