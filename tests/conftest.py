import json
from typing import NamedTuple

import pytest
from hypothesis import HealthCheck, settings

from histlike.cli.app import run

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


class Run(NamedTuple):
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.status == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def histlike(capsys):
    """Run the command within this process, which spares each test the imports."""

    def command(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            run([str(argument) for argument in arguments])
        return Run(stop.value.code, *capsys.readouterr())

    return command
