"""Definitions for frozen distributions, which hand their parameters to the distribution."""

from __future__ import annotations

from typing import Any

from scipy import stats
from scipy.stats import _distn_infrastructure as frozen_classes

from s2sad.rules.common import Array, unsupported
from s2sad.rules.definitions import defines, new_partial
from s2sad.rules.scipy.stats import parsed, shape_names

CONTINUOUS, DISCRETE = frozen_classes.rv_continuous_frozen, frozen_classes.rv_discrete_frozen

# SciPy freezes a new instance of the distribution's class, which for these behaves alike.
PARAMETERS = {
    type(each): (*shape_names(each), "loc", *["scale"] * isinstance(each, stats.rv_continuous))
    for each in vars(stats).values()
    if type(each).__module__ in ("scipy.stats._continuous_distns", "scipy.stats._discrete_distns")
}


@defines(stats.rv_continuous.__call__, stats.rv_continuous.freeze)
def freeze(self: Any, *args: Array, **keywords: Array) -> Any:
    if type(self) not in PARAMETERS:
        unsupported("freezing a distribution that is not SciPy's own")
    parsed(PARAMETERS[type(self)], args, keywords)
    cls = CONTINUOUS if isinstance(self, stats.rv_continuous) else DISCRETE
    return new_partial(cls, dist=self, args=args, kwds=keywords)


def _define(cls: type, name: str) -> None:
    @defines(getattr(cls, name))
    def at(self: Any, x: Array, /) -> Array:
        return getattr(self.dist, name)(x, *self.args, **self.kwds)


for _name in "pdf", "logpdf", "cdf", "logcdf", "sf", "logsf", "ppf", "isf":
    _define(CONTINUOUS, _name)
for _name in "pmf", "logpmf":
    _define(DISCRETE, _name)
