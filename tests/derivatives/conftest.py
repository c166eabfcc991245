import pytest


@pytest.fixture(params=["typed", "dispatched"])
def route(request, monkeypatch):
    """Run a test as it would run, and again with every operation dispatched."""
    monkeypatch.setenv("S2SAD_DISABLE", "promote" if request.param == "dispatched" else "")
