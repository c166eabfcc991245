"""Derivative rules: the registry, then one module for each family of functions."""
