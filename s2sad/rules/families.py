"""Importing this module registers the built-in rules, or arranges for them to load when needed."""

from s2sad.rules import directives  # noqa: F401
from s2sad.rules.numpy import (  # noqa: F401
    calculus,
    constants,
    creation,
    eigenvectors,
    einsum,
    elementary,
    factorisations,
    index_tricks,
    joining,
    linalg,
    mapping,
    methods,
    polynomials,
    products,
    reductions,
    selection,
    shapes,
    statistics,
    ufunc_methods,
    writers,
)
from s2sad.rules.plugins import announce_plugins
from s2sad.rules.python import arithmetic, iterators  # noqa: F401
from s2sad.rules.registry import load_with

load_with("logging", "s2sad.rules.python.logs")
load_with("numpy.fft", "s2sad.rules.numpy.fourier")
load_with("numpy.random", "s2sad.rules.numpy.draws")
load_with("random", "s2sad.rules.python.draws")
load_with("statistics", "s2sad.rules.python.stdlib")
load_with("scipy.fft", "s2sad.rules.scipy.fft")
load_with("scipy.fftpack", "s2sad.rules.scipy.fftpack")
load_with("scipy.integrate", "s2sad.rules.scipy.integrate")
load_with("scipy.integrate", "s2sad.rules.scipy.adaptive")
load_with("scipy.integrate", "s2sad.rules.scipy.quadrature")
load_with("scipy.integrate", "s2sad.rules.scipy.odes")
load_with("scipy.interpolate", "s2sad.rules.scipy.interpolate")
load_with("scipy.interpolate", "s2sad.rules.scipy.fitpack")
load_with("scipy.interpolate", "s2sad.rules.scipy.interpolators", is_optional=True)
load_with("scipy.interpolate", "s2sad.rules.scipy.scattered")
load_with("scipy.interpolate", "s2sad.rules.scipy.radial")
load_with("scipy.linalg", "s2sad.rules.scipy.linalg")
load_with("scipy.linalg", "s2sad.rules.scipy.schur")
load_with("scipy.linalg", "s2sad.rules.scipy.banded")
load_with("scipy.linalg", "s2sad.rules.scipy.factorisations")
load_with("scipy.linalg", "s2sad.rules.scipy.matrix_functions")
load_with("scipy.linalg", "s2sad.rules.scipy.eigenpairs")
load_with("scipy.linalg", "s2sad.rules.scipy.routines")
load_with("scipy.ndimage", "s2sad.rules.scipy.ndimage")
load_with("scipy.ndimage", "s2sad.rules.scipy.warping")
load_with("scipy.optimize", "s2sad.rules.scipy.roots")
load_with("scipy.optimize", "s2sad.rules.scipy.minima")
load_with("scipy.optimize", "s2sad.rules.scipy.programming")
load_with("scipy.signal", "s2sad.rules.scipy.signal")
load_with("scipy.sparse", "s2sad.rules.scipy.sparse.assembly")
load_with("scipy.sparse.linalg", "s2sad.rules.scipy.sparse.solves")
load_with("scipy.sparse.linalg", "s2sad.rules.scipy.exponentials")
load_with("scipy.sparse.linalg", "s2sad.rules.scipy.iterative")
load_with("scipy.sparse.csgraph", "s2sad.rules.scipy.graphs")
load_with("scipy.spatial", "s2sad.rules.scipy.hulls")
load_with("scipy.spatial.distance", "s2sad.rules.scipy.distance")
load_with("scipy.spatial.transform", "s2sad.rules.scipy.rotations")
load_with("scipy.special", "s2sad.rules.scipy.special")
load_with("scipy.special", "s2sad.rules.scipy.physics")
load_with("scipy.special", "s2sad.rules.scipy.special_variants")
load_with("scipy.special", "s2sad.rules.scipy.harmonics")
load_with("scipy.stats", "s2sad.rules.scipy.stats")
load_with("scipy.stats", "s2sad.rules.scipy.densities")
load_with("scipy.stats", "s2sad.rules.scipy.multivariate")
load_with("scipy.stats", "s2sad.rules.scipy.summaries")
announce_plugins()
