"""Joins the compiler's stages, and decides how each result runs."""
