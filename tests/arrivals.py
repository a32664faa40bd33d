"""Makes a worker process note each model that reaches it."""

import os
from pathlib import Path


def note(folder, kind):
    with Path(folder, f"{os.getpid()}.{kind}").open("a") as file:
        file.write("x")


def note_models(folder):
    from histlike.model.model import Model

    def arrive(self, state):
        self.__dict__.update(state)
        note(folder, "arrivals")

    Model.__setstate__ = arrive


class Transfers:
    """Notes each pickled function that Dask brings to a worker, whether it is used or not."""

    def transition(self, key, start, finish, **_):
        if key.startswith("bytes-") and finish == "memory" != start:
            note(os.environ["ARRIVALS"], "transfers")


def dask_setup(worker):
    worker.plugins["transfers"] = Transfers()
    note_models(os.environ["ARRIVALS"])


def take(folder, kind="arrivals"):
    """Return how many models reached each process since the last call."""
    found = {}
    for file in Path(folder).glob(f"*.{kind}"):
        found[int(file.stem)] = len(file.read_text())
        file.unlink()
    return found


def blas_threads(_=None):
    from threadpoolctl import threadpool_info

    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}
