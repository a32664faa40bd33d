import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run. For a longer search: pytest --hypothesis-profile thorough
settings.register_profile(
    "quick",
    max_examples=40,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile(
    "thorough", settings.get_profile("quick"), max_examples=1000, derandomize=False
)
settings.load_profile("quick")


@pytest.fixture
def without_pyhf_validation(monkeypatch):
    """It takes seconds a file, and changes no output."""
    monkeypatch.setattr("pyhf.schema.validate", lambda *_, **__: None)
