"""The log posterior of a hierarchical pharmacokinetic model, declared as a table of priors."""

from collections import OrderedDict

import numpy as np
from scipy import stats

GROUP = "arrays"
WRT = 0


class Parameter:
    def __init__(self, prior, shape=(), positive=False):
        self.prior, self.shape, self.positive = prior, shape, positive
        self.size = int(np.prod(shape))

    def constrain(self, raw):
        """The value, and the log Jacobian of the transform."""
        raw = raw.reshape(self.shape)
        return (np.exp(raw), np.sum(raw)) if self.positive else (raw, 0.0)


class Model:
    def __init__(self, subjects):
        self.parameters = OrderedDict(
            mean=Parameter(stats.norm(0.0, 2.0), (3,)),
            spread=Parameter(stats.halfnorm(scale=0.5), (3,), positive=True),
            noise=Parameter(stats.halfcauchy(scale=0.3), positive=True),
            dof=Parameter(stats.gamma(2.0, scale=10.0), positive=True),
            effects=Parameter(None, (subjects, 3)),
        )

    def unpack(self, vector):
        values, log_jacobian, offset = {}, 0.0, 0
        for name, parameter in self.parameters.items():
            values[name], term = parameter.constrain(vector[offset : offset + parameter.size])
            log_jacobian += term
            offset += parameter.size
        assert offset == len(vector), f"expected {offset} numbers, got {len(vector)}"
        return values, log_jacobian

    def log_prior(self, values):
        return sum(
            np.sum(p.prior.logpdf(values[name])) for name, p in self.parameters.items() if p.prior
        )

    @staticmethod
    def concentration(t, dose, absorption, elimination, volume):
        curve = np.exp(-elimination * t) - np.exp(-absorption * t)
        return dose * absorption / (volume * (absorption - elimination)) * curve

    def log_likelihood(self, subject, mean, spread, noise, dof, effects):
        own = effects[subject["id"]]
        total = stats.norm(mean, spread).logpdf(own).sum()
        predicted = np.log(self.concentration(subject["times"], subject["dose"], *np.exp(own)))
        measured = np.log(subject["levels"])
        below = subject["levels"] < subject["limit"]
        total += stats.t.logpdf(measured[~below], dof, loc=predicted[~below], scale=noise).sum()
        if below.any():
            total += stats.norm.logcdf(np.log(subject["limit"]), predicted[below], noise).sum()
        return total


def read_subjects(ids, times, levels):
    return [
        {
            "id": int(k),
            "times": times[ids == k],
            "levels": levels[ids == k],
            "dose": 4.0,
            "limit": 0.5,
        }
        for k in np.unique(ids)
    ]


def objective(vector, ids, times, levels):
    subjects = read_subjects(ids, times, levels)
    model = Model(len(subjects))
    values, log_jacobian = model.unpack(vector)
    total = log_jacobian + model.log_prior(values)
    for subject in subjects:
        total += model.log_likelihood(subject, **values)
    return total if np.isfinite(total) else -np.inf


def make_args(scale=1):
    rng = np.random.default_rng(5)
    n = int(40 * scale)
    ids = np.repeat(np.arange(n), rng.integers(4, 14, n))
    times = rng.uniform(0.3, 24.0, len(ids))
    mean = np.log([1.5, 0.12, 0.5])
    effects = mean + rng.normal(0.0, 0.2, (n, 3))
    levels = Model.concentration(times, 4.0, *np.exp(effects[ids]).T) * rng.lognormal(
        0.0, 0.15, len(ids)
    )
    return (
        np.concatenate([mean + 0.1, np.log([0.25, 0.2, 0.3, 0.2, 6.0]), effects.ravel()]),
        ids,
        times,
        levels,
    )
