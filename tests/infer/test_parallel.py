"""Executors, and a real Dask scheduler and workers on the loopback interface."""

import json
import multiprocessing
import operator
import os
import pickle
import socket
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import arrivals
import numpy as np
import pytest
from helpers import EXAMPLES
from searches import SEARCH

import histlike as hl
from histlike._util import backend
from histlike._util.arrays import read_only
from histlike._util.parallel import run_tasks, stop_if_abandoned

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


def toy_limit(workers, **options):
    model = hl.load(COUNTING).model()
    return hl.limit(model, toys=25_000, seed=3, workers=workers, **options).to_json()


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
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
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
            parts = {"scheduler": scheduler, "workers": workers, "add_worker": worker}
            yield SimpleNamespace(client=client, address=address, folder=folder, **parts)
    finally:
        for process in started:
            process.kill()
            process.wait()


@pytest.mark.parametrize("name", QUESTIONS)
def test_every_executor_gives_the_same_numbers(name, processes, dask):
    ask = QUESTIONS[name]
    expected = ask(workers=1).to_json()
    with ThreadPoolExecutor(3) as threads:
        others = (threads, processes.pool, dask.client, dask.client.get_executor())
        for workers in others:
            assert ask(workers=workers).to_json() == expected, workers


def test_a_process_gets_the_model_once_for_a_whole_limit(processes, monkeypatch, tmp_path):
    arrivals.take(processes.folder)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert toy_limit(processes.pool) == toy_limit(1)
    assert list(arrivals.take(processes.folder).values()) == [1, 1]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("as_executor", [False, True])
def test_a_dask_worker_gets_the_model_once_for_a_whole_limit(dask, as_executor):
    arrivals.take(dask.folder)
    workers = dask.client.get_executor() if as_executor else dask.client
    sampling = "hybrid" if as_executor else "frequentist"  # A worker would recognise a repeat.
    assert toy_limit(workers, sampling=sampling) == toy_limit(1, sampling=sampling)
    assert arrivals.take(dask.folder) == {worker.pid: 1 for worker in dask.workers}


def test_a_dask_executor_keeps_its_restrictions(dask):
    address, pid = dask.client.run(os.getpid).popitem()
    only_one = dask.client.get_executor(workers=[address])
    assert set(run_tasks(operator.call, [os.getpid] * 20, only_one, "")) == {pid}


def test_dask_holds_nothing_afterwards(dask):
    assert list(run_tasks(arrivals.Large(), range(50), dask.client, "")) == list(range(50))
    deadline = time.monotonic() + 20
    while any(dask.client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_workers_hold_blas_to_one_thread(processes):
    QUESTIONS["cls"](workers=processes.pool)
    assert list(run_tasks(arrivals.blas_threads, range(8), processes.pool, "")) == [{1}] * 8


def test_arrays_keep_their_flags(processes, dask):
    arrays = [np.zeros(100_000), read_only(np.zeros(100_000))]
    for workers in (processes.pool, dask.client):
        assert list(run_tasks(operator.attrgetter("flags.writeable"), arrays, workers, "")) == [
            True,
            False,
        ]


def test_the_command_runs_on_a_scheduler(dask, histlike):
    def tasks_done():
        return sum(dask.client.run(lambda dask_worker: dask_worker.state.executed_count).values())

    for command in (("cls", COUNTING, "--toys", 5000, "--seed", 9), ("grid", SEARCH)):
        before = tasks_done()
        assert histlike(*command, "--scheduler", dask.address).json == histlike(*command).json
        assert tasks_done() > before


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
    monkeypatch.setattr("histlike._util.cluster.CONNECT_SECONDS", 0.3)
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
    monkeypatch.delitem(sys.modules, "histlike._util.cluster")
    assert "histlike[dask]" in histlike("impacts", COUNTING, "--scheduler", "").stderr


class Elsewhere(Executor):
    """Starts only when it has `least` tasks, last first. It may share no files with us."""

    def __init__(self, least, shares_files=False):
        self.least, self.shares_files, self.waiting, self.traffic = least, shares_files, [], 0

    def submit(self, function, *arguments):
        hidden = () if self.shares_files else Path
        arguments = [each / "absent" if isinstance(each, hidden) else each for each in arguments]
        self.traffic += len(pickle.dumps(arguments))
        self.waiting.append((future := Future(), arguments))
        if len(self.waiting) >= self.least:
            self.least = 0
            while self.waiting:
                each, given = self.waiting.pop()
                each.set_result(function(*given))
        return future


def test_a_worker_that_has_dropped_the_function_is_sent_it_again(monkeypatch):
    monkeypatch.setattr(backend, "_FUNCTIONS_KEPT", 1)
    first, second = (run_tasks(f, range(3000), Elsewhere(0), "") for f in (oct, bin))
    assert list(zip(first, second, strict=True)) == [(oct(i), bin(i)) for i in range(3000)]


def test_an_unknown_executor_is_filled_and_needs_no_shared_files():
    assert list(run_tasks(hex, range(2000), Elsewhere(1000), "")) == list(map(hex, range(2000)))


@pytest.mark.parametrize(("shares_files", "copies"), [(True, 0), (False, 1)])
def test_the_function_does_not_travel_with_every_task(shares_files, copies):
    executor, function = Elsewhere(100, shares_files), arrivals.Large()
    assert list(run_tasks(function, range(500), executor, "")) == list(range(500))
    assert executor.traffic < (copies + 0.1) * len(function.ballast)


def test_tasks_start_only_a_little_ahead_of_their_reader():
    started = []
    for answer in run_tasks(lambda task: started.append(task) or task, range(3000), 2, ""):
        assert len(started) - answer <= 200
    assert sorted(started) == list(range(3000))


def test_an_interrupt_ends_running_tasks_and_starts_few_more():
    started, running = [], threading.Event()

    def task(number):
        started.append(number)
        if number == 0:
            running.wait()
            raise KeyboardInterrupt
        running.set()
        while True:
            stop_if_abandoned()
            time.sleep(0.001)

    with pytest.raises(KeyboardInterrupt):
        list(run_tasks(task, range(1000), 2, ""))
    assert len(started) <= 3


def test_the_first_error_in_order_is_the_one_raised():
    later = threading.Event()

    def task(number):
        if number == 1:
            later.wait()
        elif number == 5:
            later.set()
        return {}[number] if number in (1, 2) else number

    with pytest.raises(KeyError, match="1"):
        list(run_tasks(task, range(8), 2, ""))


def test_chains_can_be_sent():
    pytest.importorskip("nutpie")
    model = hl.load(COUNTING).model()
    here, there = (hl.posterior(model, seed=1, workers=each) for each in (1, Elsewhere(0)))
    assert here.to_json() == there.to_json()


def test_a_worker_of_another_version_is_refused(processes, dask, monkeypatch):
    monkeypatch.setattr(backend, "__version__", "0.0.0.1")
    for workers in (processes.pool, dask.client):
        with pytest.raises(hl.HistlikeError, match="same version"):
            list(run_tasks(hex, [1], workers, ""))


def test_a_dead_process_is_named(processes):
    with pytest.raises(hl.HistlikeError, match="died"):
        list(run_tasks(os._exit, [1], processes.pool, ""))


def test_a_run_waits_for_the_first_worker(dask, caplog):
    while dask.workers:
        dask.workers.pop().kill()
    while dask.client.nthreads():
        time.sleep(0.02)
    dask.workers.append(dask.add_worker())
    assert list(run_tasks(hex, range(50), dask.client, "")) == list(map(hex, range(50)))
    assert "Waiting for the Dask cluster's workers" in caplog.text


def test_a_lost_scheduler_is_named(dask):
    client = type(dask.client)(dask.address, set_as_default=False, timeout=1)
    with ThreadPoolExecutor(2) as readers:
        runs = [
            readers.submit(list, run_tasks(time.sleep, [60] * 5, each, ""))
            for each in (client.get_executor(), client)
        ]
        while sum(map(len, client.processing().values())) < 2:
            time.sleep(0.02)
        dask.scheduler.kill()
        for run in runs:
            with pytest.raises(hl.HistlikeError, match="scheduler is closed"):
                run.result(timeout=40)
    client.close()
