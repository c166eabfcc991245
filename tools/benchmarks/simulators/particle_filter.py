"""The likelihood of a stochastic volatility model, by importance sampling with diagnostics."""

import warnings

import numpy as np
from scipy import stats
from scipy.special import expit, logsumexp

GROUP = "arrays"
WRT = 0


def unpack(theta):
    return dict(level=theta[0], persistence=expit(theta[1]), noise=np.exp(theta[2]))


def run_filter(returns, level, persistence, noise, particles=200, seed=0, verbose=False):
    rng = np.random.default_rng(seed)
    state = level + noise * rng.standard_normal(particles)
    log_weights = np.full(particles, -np.log(particles))
    result = {"loglik": 0.0, "ess": [], "mean": []}
    for t, observed in enumerate(returns):
        state = level + persistence * (state - level) + rng.normal(0.0, noise, particles)
        if np.isnan(observed):
            continue
        log_weights = log_weights + stats.norm(scale=np.exp(state / 2)).logpdf(observed)
        evidence = logsumexp(log_weights)
        result["loglik"] += evidence
        log_weights -= evidence
        weights = np.exp(log_weights)
        result["ess"].append(1 / np.sum(weights**2))
        result["mean"].append(np.average(state, weights=weights))
        if result["ess"][-1] < 1.0 - 1e-9:
            warnings.warn(f"the weights are not normalised at step {t}", stacklevel=2)
        if verbose:
            print(t, result["ess"][-1])
    return result


def objective(theta, returns):
    return -run_filter(returns, **unpack(theta))["loglik"]


def make_args(scale=1):
    returns = np.random.default_rng(8).standard_t(6, int(100 * scale))
    returns[::17] = np.nan
    return np.array([0.1, 1.5, -1.8]), returns
