"""Whole processes, as a user starts them: wall time and peak memory."""

import gzip
import json
import os
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import histlike as hl
from benchmarks.models import has_poi
from benchmarks.tasks import TASKS, band

REPEATS = 3


class Command(NamedTuple):
    """Words to run in a scratch folder that holds `1Lbb.json` and two links to folders."""

    words: str
    versus: str | None = None  # a peer's command that prints the same CLs
    first_run: bool = False  # with nothing compiled yet


COMMANDS = (
    Command("histlike cls 1Lbb.json", versus="pyhf cls 1Lbb.json"),
    Command("histlike cls 1Lbb.json", versus="pyhf cls 1Lbb.json", first_run=True),
    Command("histlike fit workspaces/diphoton.json"),
    Command("histlike fit workspaces/diphoton.json", first_run=True),
    Command("histlike compile", first_run=True),
    Command("histlike grid published/1Lbb/1Lbb-likelihoods.tar.gz"),
    Command("histlike grid published/1Lbb/1Lbb-likelihoods.tar.gz --workers 1"),
    Command("histlike grid published/1Lbb/1Lbb-likelihoods.tar.gz --limits"),
    Command("histlike grid published/sbottom/sbottom-likelihoods.tar.gz"),
    Command("histlike report published/4top/workspace.json.gz -o report.html --workers 1"),
    Command("histlike --help"),
)

# A child's peak memory starts from its parent's, so the parent must be a small process.
_LAUNCHER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
output = subprocess.check_output(sys.argv[1:], text=True)
seconds = time.perf_counter() - start
peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
print(json.dumps([seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, output]))
"""


class Usage(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(words: str, folder: str, **environment: str) -> Usage:
    program, *arguments = words.split()
    script = Path(sysconfig.get_path("scripts"), program)
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, script, *arguments],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(f"`{words}` failed:\n{done.stderr}")
    return Usage(*json.loads(done.stdout))


def whole_processes(published: Path) -> Iterator[tuple[Command, Usage, Usage | None]]:
    """Yield each command with its best run, and that of the command it is compared with."""
    with TemporaryDirectory() as folder:
        Path(folder, "published").symlink_to(published.resolve())
        Path(folder, "workspaces").symlink_to(Path(__file__).parents[1] / "workspaces")
        unzipped = gzip.decompress((published / "1Lbb/700_250.json.gz").read_bytes())
        Path(folder, "1Lbb.json").write_bytes(unzipped)

        for command in COMMANDS:
            rounds = [_in_turn(command, folder) for _ in range(REPEATS)]
            ours = min(usage for usage, _ in rounds)
            theirs = min((usage for _, usage in rounds if usage), default=None)
            if theirs and (why := TASKS["cls"].disagreement(_cls(ours), _cls(theirs))):
                sys.exit(f"`{command.versus}` disagrees with `{command.words}`: {why}.")
            yield command, ours, theirs


def _in_turn(command: Command, folder: str) -> tuple[Usage, Usage | None]:
    """Run a command and then its peer's, so that both meet the same load on the machine."""
    with TemporaryDirectory() as cache:
        environment = {"NUMBA_CACHE_DIR": cache} if command.first_run else {}
        ours = measure(command.words, folder, **environment)
    return ours, measure(command.versus, folder) if command.versus else None


def _cls(usage: Usage) -> dict[str, float]:
    printed = json.loads(usage.output)
    return band(printed["CLs_obs"], printed["CLs_exp"])


def fits_and_limits(
    workspaces: Mapping[str, hl.Workspace],
) -> Iterator[tuple[str, Usage, Usage | None]]:
    """Yield what `histlike fit` uses on each workspace, and `histlike limit` if it has a POI."""
    with TemporaryDirectory() as folder:
        for name, workspace in workspaces.items():
            Path(folder, "workspace.json").write_text(json.dumps(workspace.to_json()))
            fit = measure("histlike fit workspace.json --covariance", folder)
            limit = measure("histlike limit workspace.json", folder) if has_poi(workspace) else None
            yield name, fit, limit
