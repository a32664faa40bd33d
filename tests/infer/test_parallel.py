"""Executors, and a real Dask scheduler and workers on the loopback interface."""

import json
import multiprocessing
import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import arrivals
import numpy as np
import pytest
from helpers import EXAMPLES
from searches import SEARCH

import histlike as hl
from histlike._util.arrays import read_only
from histlike._util.parallel import run_tasks
from histlike._util.remote import parcel

COUNTING, SHAPES = EXAMPLES / "counting.json", EXAMPLES / "shape_analysis.json"
QUESTIONS = {
    "cls": lambda **k: hl.cls(hl.load(SHAPES).model(), 1.0, toys=30, seed=1, **k),
    "impacts": lambda **k: hl.impacts(hl.load(SHAPES).model(), **k),
    "grid": lambda **k: hl.grid(hl.load_release(SEARCH).where("m2=0"), limits=True, **k),
    "elsewhere": lambda **k: hl.look_elsewhere(
        hl.load_release(SEARCH).where("m2=0"), toys=100, seed=1, **k
    ),
    "coverage": lambda **k: hl.coverage(
        hl.load(COUNTING).model(), toys=6, inner_toys=50, seed=1, **k
    ),
}


def toy_limit(workers):
    return hl.limit(hl.load(COUNTING).model(), toys=25_000, seed=3, workers=workers).to_json()


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    folder, context = tmp_path_factory.mktemp("pool"), multiprocessing.get_context("spawn")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPENBLAS_NUM_THREADS", "2")
        with ProcessPoolExecutor(2, context, arrivals.note_models, (folder,)) as pool:
            yield SimpleNamespace(pool=pool, folder=folder)


@pytest.fixture(scope="module")
def dask(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    folder, started = tmp_path_factory.mktemp("dask"), []
    settings = {"ARRIVALS": str(folder), "DASK_TEMPORARY_DIRECTORY": str(folder)}
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

    def start(*arguments):
        command = [sys.executable, "-m", "dask", *map(str, arguments), *local]
        with (folder / f"{len(started)}.log").open("w") as log:
            started.append(subprocess.Popen(command, env=os.environ | settings, stderr=log))
        return started[-1]

    def worker():
        preload = ["--preload", arrivals.__file__]
        return start("worker", "--scheduler-file", file, "--no-nanny", "--nthreads", 1, *preload)

    try:
        file = folder / "scheduler.json"
        scheduler = start("scheduler", "--port", 0, "--scheduler-file", file)
        workers = [worker(), worker()]
        while not (file.exists() and file.read_text().endswith("}")):
            assert scheduler.poll() is None, (folder / "0.log").read_text()
            time.sleep(0.05)
        address = json.loads(file.read_text())["address"]
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=40)
            yield SimpleNamespace(client=client, address=address, workers=workers, folder=folder)
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_executor_gives_the_same_numbers(name, processes, dask):
    ask = QUESTIONS[name]
    expected = ask(workers=1).to_json()
    with ThreadPoolExecutor(3) as threads:
        others = (threads, processes.pool, dask.client.get_executor())
        for workers in others:
            assert ask(workers=workers).to_json() == expected, workers


def test_a_process_gets_the_model_once_for_a_whole_limit(processes, monkeypatch):
    arrivals.take(processes.folder)
    calls, submit = [], processes.pool.submit
    monkeypatch.setattr(processes.pool, "submit", lambda *a: calls.append(a) or submit(*a))
    assert toy_limit(processes.pool) == toy_limit(1)
    assert list(arrivals.take(processes.folder).values()) == [1, 1]
    assert len(calls) > 30
    assert not any(b"ToyGenerator" in parcel.pack(call) for call in calls)
    assert not any(call[-1].exists() for call in calls)


def test_a_dask_worker_gets_the_model_once_for_a_whole_limit(dask):
    arrivals.take(dask.folder)
    arrivals.take(dask.folder, "transfers")
    assert toy_limit(dask.client) == toy_limit(1)
    assert arrivals.take(dask.folder) == {worker.pid: 1 for worker in dask.workers}
    assert arrivals.take(dask.folder, "transfers") == {worker.pid: 1 for worker in dask.workers}


def test_workers_hold_blas_to_one_thread(processes):
    QUESTIONS["cls"](workers=processes.pool)
    assert list(run_tasks(arrivals.blas_threads, range(8), processes.pool, "")) == [{1}] * 8


def test_arrays_keep_their_flags(processes, dask):
    arrays = [np.zeros(100_000), read_only(np.zeros(100_000))]
    for workers in (processes.pool, dask.client):
        assert list(run_tasks(attrgetter("flags.writeable"), arrays, workers, "")) == [True, False]


def test_the_command_runs_on_a_scheduler(dask, histlike):
    arrivals.take(dask.folder)
    for command in (("cls", COUNTING, "--toys", 5000, "--seed", 9), ("grid", SEARCH)):
        assert histlike(*command, "--scheduler", dask.address).json == histlike(*command).json
    assert arrivals.take(dask.folder)


def test_an_error_on_a_worker_comes_back_as_itself(processes, dask):
    for workers in (processes.pool, dask.client):
        with pytest.raises(hl.WorkspaceError, match="absent"):
            list(run_tasks(hl.load, ["absent.json"], workers, ""))


def test_a_closed_client_is_named(dask):
    client = type(dask.client)(dask.address, set_as_default=False)
    client.close()
    with pytest.raises(hl.HistlikeError, match="scheduler is closed"):
        toy_limit(client)


def test_killing_a_worker_midway_changes_nothing(dask, tmp_path):
    model, file, at_death = hl.load(COUNTING).model(), tmp_path / "run.toys", []
    victim = dask.workers.pop()
    arrivals.take(dask.folder)

    def batches():
        return file.read_bytes().count(b"\n") - 1 if file.exists() else 0

    def kill():
        while batches() < 10 or not (dask.folder / f"{victim.pid}.arrivals").exists():
            time.sleep(0.005)
        victim.kill()
        at_death.append(batches())

    threading.Thread(target=kill, daemon=True).start()
    found = hl.cls(model, 2.0, toys=60_000, seed=5, workers=dask.client, resume=file)
    assert 10 <= at_death[0] < batches() == 60
    assert found.to_json() == hl.cls(model, 2.0, toys=60_000, seed=5).to_json()
    assert list(arrivals.take(dask.folder).values()) == [1, 1]


def test_a_scheduler_that_does_not_answer(histlike, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("histlike._util.remote.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{ours.getsockname()[1]}"
        run = histlike("impacts", COUNTING, "--scheduler", address)
    assert run.status == 1
    assert f"No Dask scheduler answered at {address} within 0.3 s" in run.stderr


def test_bad_schedulers_and_workers(histlike, monkeypatch):
    pytest.importorskip("distributed")
    assert "is empty" in histlike("impacts", COUNTING, "--scheduler", "").stderr
    assert histlike("impacts", COUNTING, "--scheduler", "", "--workers", 2).status == 2
    with pytest.raises(hl.HistlikeError, match="an executor"):
        toy_limit("two")
    monkeypatch.setitem(sys.modules, "distributed", None)
    monkeypatch.delitem(sys.modules, "histlike._util.remote.cluster")
    assert "histlike[dask]" in histlike("impacts", COUNTING, "--scheduler", "").stderr


class Elsewhere(Executor):
    """Shares no files with us, and starts only when it has many tasks, last first."""

    def __init__(self, least):
        self.least, self.waiting = least, []

    def submit(self, function, *arguments):
        *rest, source = arguments
        source = source / "absent" if isinstance(source, Path) else source
        self.waiting.append((future := Future(), (*rest, source)))
        if len(self.waiting) >= self.least:
            self.least = 0
            while self.waiting:
                each, given = self.waiting.pop()
                each.set_result(function(*given))
        return future


def test_an_unknown_executor_is_filled_and_needs_no_shared_files():
    assert list(run_tasks(hex, range(2000), Elsewhere(1000), "")) == list(map(hex, range(2000)))


def test_chains_can_be_sent():
    pytest.importorskip("nutpie")
    model = hl.load(COUNTING).model()
    here, there = (hl.posterior(model, seed=1, workers=each) for each in (1, Elsewhere(0)))
    assert here.to_json() == there.to_json()


def test_a_worker_of_another_version_is_refused(monkeypatch):
    monkeypatch.setattr(parcel, "__version__", "0.0.0.1")
    with pytest.raises(hl.HistlikeError, match="same version"):
        list(run_tasks(hex, [1], Elsewhere(0), ""))


def test_a_dead_process_is_named(processes):
    with pytest.raises(hl.HistlikeError, match="died"):
        list(run_tasks(os._exit, [1], processes.pool, ""))
