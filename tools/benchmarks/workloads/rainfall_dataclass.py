"""`rainfall_runoff` with its parameters in a dataclass."""

from dataclasses import dataclass

import rainfall_runoff as original

GROUP = "structured"
WRT = original.WRT
make_args, jax_objective = original.make_args, original.jax_objective


@dataclass(frozen=True)
class Catchment:
    melt_rate: float
    capacity: float
    wilting: float
    threshold: float
    k_flood: float
    k_upper: float
    k_lower: float
    seepage: float

    def evaporation(self, demand, wetness):
        return demand if wetness > self.wilting else demand * wetness / self.wilting


def simulate(p, rain, temp, demand, observed):
    snow, soil, upper, lower, error = 0.0, 0.5 * p.capacity, 0.0, 0.0, 0.0
    for t in range(len(rain)):
        if temp[t] < 0.0:
            snow += rain[t]
            water = 0.0
        else:
            melt = min(snow, p.melt_rate * temp[t])
            snow -= melt
            water = rain[t] + melt
        wetness = soil / p.capacity
        recharge = water * wetness**2
        soil += water - recharge - p.evaporation(demand[t], wetness)
        upper += recharge
        down = min(upper, p.seepage)
        upper -= down
        lower += down
        quick = p.k_upper * upper
        if upper > p.threshold:
            quick += p.k_flood * (upper - p.threshold)
        slow = p.k_lower * lower
        upper -= quick
        lower -= slow
        error += (quick + slow - observed[t]) ** 2
    return error / len(rain)


def objective(params, rain, temp, demand, observed):
    return simulate(Catchment(*[params[k] for k in range(8)]), rain, temp, demand, observed)
