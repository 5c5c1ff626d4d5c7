import pytest
from hypothesis import HealthCheck, settings

# The same examples on every run, and no result that depends on the CPU load.
settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
