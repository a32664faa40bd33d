"""The normsys and histosys of a sample as arrays, with the up variation in the first row."""

from typing import NamedTuple

import numpy as np

from histlike._util.arrays import Floats
from histlike._util.values import Json

SYSTEMATICS = ("normsys", "histosys")
LOG_WIDTH, WIDTH = "log_smooth_within", "smooth_within"
SIDES = np.array([[1.0], [-1.0]])
ROUNDING = 1e-12  # of a ratio of sums
_COMBINE_LOG_WIDTH = 0.5


def of_type(sample: Json, *kinds: str) -> dict[str, Json]:
    """Return a sample's modifiers of some types, by name."""
    return {each["name"]: each for each in sample["modifiers"] if each["type"] in kinds}


def factors_of(normsys: Json) -> Floats:
    return np.array([[normsys["data"]["hi"]], [normsys["data"]["lo"]]], dtype=np.float64)


def templates_of(histosys: Json) -> Floats:
    return np.array([histosys["data"]["hi_data"], histosys["data"]["lo_data"]], dtype=np.float64)


def with_factors(normsys: Json, factors: Floats) -> Json:
    hi, lo = factors.ravel().tolist()
    return normsys | {"data": normsys["data"] | {"hi": hi, "lo": lo}}


def with_templates(histosys: Json, templates: Floats) -> Json:
    hi, lo = templates.tolist()
    return histosys | {"data": histosys["data"] | {"hi_data": hi, "lo_data": lo}}


def log_ratios(templates: Floats, nominal: Floats) -> Floats:
    """Return the shifts of a sample with "log_shifts", which are 0 unless both yields are > 0."""
    valid = (templates > 0) & (nominal > 0)
    return np.log(np.divide(templates, nominal, out=np.ones(templates.shape), where=valid))


def reshaped(sample: Json, templates: Floats, nominal: Floats) -> Floats:
    """Return the yields that templates stand for under the sample's floor and fixed total."""
    if sample.get("log_shifts"):
        templates = np.maximum(nominal, 0) * np.exp(log_ratios(templates, nominal))
    elif "floor" in sample:
        templates = np.maximum(templates, sample["floor"])
    if sample.get("keep_total"):
        totals = templates.sum(axis=-1, keepdims=True)
        templates = templates * (nominal.sum() / np.where(totals > 0, totals, np.inf))
    return templates


def total_ratios(templates: Floats, nominal: Floats) -> Floats:
    """Return each template's total over the nominal one, or 1 unless all three are positive."""
    totals: Floats = templates.sum(axis=1, keepdims=True)
    return totals / nominal.sum() if min(totals.min(), nominal.sum()) > 0 else np.ones((2, 1))


class Variation(NamedTuple):
    """The normsys and the histosys of one name on one sample. Either may be None."""

    normsys: Json
    histosys: Json

    @property
    def factors(self) -> Floats:
        return factors_of(self.normsys) if self.normsys else np.ones((2, 1))

    def templates(self, sample: Json, nominal: Floats) -> Floats:
        """Return the sample's yields at ±1σ of the histosys alone."""
        given = templates_of(self.histosys) if self.histosys else np.array([nominal, nominal])
        return reshaped(sample, given, nominal)

    def as_normsys(self, name: str, factors: Floats) -> Json:
        """Return a normsys with these factors, which is interpolated as this variation is."""
        is_combine = self.histosys and WIDTH in self.histosys["data"]
        blank = {"type": "normsys", "data": {LOG_WIDTH: _COMBINE_LOG_WIDTH} if is_combine else {}}
        return with_factors({"name": name} | (self.normsys or blank) | {"name": name}, factors)

    def as_histosys(self, name: str, templates: Floats) -> Json:
        """Return a histosys with these templates, which is interpolated as this variation is."""
        is_combine = self.normsys and LOG_WIDTH in self.normsys["data"]
        blank = {"type": "histosys", "data": {WIDTH: 1.0} if is_combine else {}}
        return with_templates({"name": name} | (self.histosys or blank) | {"name": name}, templates)


NO_VARIATION = Variation(None, None)


def variations_of(sample: Json) -> dict[str, Variation]:
    normsys, histosys = of_type(sample, "normsys"), of_type(sample, "histosys")
    return {name: Variation(normsys.get(name), histosys.get(name)) for name in normsys | histosys}


def differ(a: Floats, b: Floats | float) -> bool:
    """Tell whether two arrays differ by more than rounding."""
    return bool((np.abs(a - b) > ROUNDING * np.abs(b)).any())
