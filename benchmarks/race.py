"""Run the tasks on one model, for histlike and then for each peer."""

import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

import histlike as hl
from benchmarks.peers import Outcome, Peer, best_time, timed
from benchmarks.tasks import TASKS, peers_rounding

CLEARLY_SLOWER = 1.5  # times the fastest right peer so far
MIN_PATIENCE = 0.5  # seconds; leaves room for the slowness of a first call


class Row(NamedTuple):
    task: str
    model: str
    seconds: float
    peers: dict[str, Outcome]

    @property
    def other(self) -> Outcome | None:
        """The fastest peer that is right, or that was stopped and might have been."""
        others = [each for each in self.peers.values() if each.status in ("right", "stopped")]
        return min(others, key=lambda each: each.seconds, default=None)


def race(
    name: str, text: str, tasks: Sequence[str], peer_names: Sequence[str], patience: float
) -> Iterator[Row]:
    model = hl.load(json.loads(text)).model()
    with ExitStack() as stack:
        peers = [stack.enter_context(closing(Peer(each, text))) for each in peer_names]
        for task_name in tasks:
            task = TASKS[task_name]
            call = partial(task.histlike, model)
            ours = call()  # may compile
            seconds = best_time(call, timed(call)[0]) / task.units.get("histlike", 1)
            outcomes, allowed = {}, patience
            for peer in (each for each in peers if getattr(task, each.library)):
                outcome = peer.run(task_name, ours, peers_rounding(model), allowed)
                if outcome.status == "right":
                    allowed = min(allowed, max(CLEARLY_SLOWER * outcome.seconds, MIN_PATIENCE))
                each = outcome.seconds / task.units.get(peer.library, 1)
                outcomes[peer.name] = outcome._replace(seconds=each)
            yield Row(task_name, name, seconds, outcomes)
