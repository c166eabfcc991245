"""Writes random programs, and holds every way of differentiating them against plain Python."""
