"""Makes a worker process note each model that reaches it."""

import os
from pathlib import Path


def note_models(folder):
    from histlike.model.model import Model

    def arrive(self, state):
        self.__dict__.update(state)
        with Path(folder, f"{os.getpid()}.arrivals").open("a") as file:
            file.write("x")

    Model.__setstate__ = arrive


def dask_setup(_):
    note_models(os.environ["ARRIVALS"])


def take(folder):
    """Return how many models reached each process since the last call."""
    found = {}
    for file in Path(folder).glob("*.arrivals"):
        found[int(file.stem)] = len(file.read_text())
        file.unlink()
    return found


def blas_threads(_=None):
    from threadpoolctl import threadpool_info

    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


class Large:
    """A function that holds 8 MB, as a model might."""

    def __init__(self):
        self.ballast = os.urandom(8_000_000)

    def __call__(self, task):
        return task
