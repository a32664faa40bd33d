"""Time histlike beside its peers, and print the results as Markdown."""

import argparse
import os
import sys
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks import commands, datacards, formulas, models, report, scale, shapes, verbs
from benchmarks.peers import PEERS
from benchmarks.race import race
from benchmarks.tasks import TASKS

ONE_THREAD = {
    **{f"{pool}_NUM_THREADS": "1" for pool in ("OMP", "OPENBLAS", "MKL", "NUMBA", "RAYON")},
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
}


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, tasks = (
        parser.add_argument,
        [
            *TASKS,
            "processes",
            "memory",
            "verbs",
            "small",
            "formulas",
            "scale",
            "datacards",
            "shapes",
        ],
    )
    add("--tasks", nargs="+", choices=tasks, default=tasks)
    add("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    add("--models", nargs="+", default=[""], metavar="TEXT", help="those whose name has this text")
    add("--patience", type=float, default=6, metavar="SECONDS", help="for a peer's call (6)")
    default = models.REPOSITORY.parent / "shared" / "published"
    add("--published", type=Path, default=default, metavar="FOLDER", help="of published files")
    cards = default.with_name("combine")
    add("--cards", type=Path, default=cards, metavar="FOLDER", help="with Combine's reference.json")
    folder = default.with_name("shapes")
    add("--shapes", type=Path, default=folder, metavar="FOLDER", help="of workspaces with shapes")
    return parser.parse_args()


def tables_without_a_race(found):
    """Yield a task, with the title, the header and the source of the rows of one of its tables."""
    header = ["Task", "histlike", "nextstat", "Speed-up"]
    yield "small", "Three parameters", header, scale.scan_point
    yield "small", "Many toys", ["Toys", "Workers", "Time", "Peak memory"], scale.toy_runs
    header = ["Model", "Plain", "With formulas", "Ratio"]
    yield "formulas", "Formulas", header, lambda: formulas.cost_of_formulas(found)
    header = ["Channels × bins", "Parameters", "load", *scale.STEPS, "Peak memory"]
    yield "scale", "Combinations", header, scale.combinations
    header = ["Events", "Time", "ns per event", "Memory beside the events"]
    yield "shapes", "Shapes: events given as an array", header, shapes.scaling


def main() -> None:
    args = arguments()
    os.environ.update(ONE_THREAD)  # for the processes that we start
    threadpool_limits(1)
    found = models.workspaces(args.published)
    chosen = {name: found[name] for name in found if any(text in name for text in args.models)}
    if not chosen:
        sys.exit(f"No model matches. The models are {', '.join(found)}.")
    if not args.published.is_dir():
        print(f"There is no {args.published}: timing the examples only.", file=sys.stderr)
    tasks = [task for task in TASKS if task in args.tasks]

    rows = []
    for name, workspace in chosen.items():
        if tasks and models.has_poi(workspace):
            print(f"Timing {name}", file=sys.stderr)
            text = models.with_room_for_limits(workspace)
            rows += race(name, text, tasks, args.peers, args.patience)

    print(report.setting())
    for task in dict.fromkeys(row.task for row in rows):
        print("\n" + report.task_table(task, [row for row in rows if row.task == task]), flush=True)
    if any(row.other and not row.model.startswith(report.EXAMPLES) for row in rows):
        print("\n" + report.summary_table(rows), flush=True)
    if "processes" in args.tasks and args.published.is_dir():
        print("\n" + report.process_table(commands.whole_processes(args.published)), flush=True)
    if "memory" in args.tasks:
        print("\n" + report.memory_table(commands.fits_and_limits(chosen)))

    if "datacards" in args.tasks:
        for text in datacards.against_combine(args.cards) if args.cards.is_dir() else ():
            print("\n" + text, flush=True)
        print("\n" + datacards.reading(), flush=True)

    if "shapes" in args.tasks:
        print("\n" + shapes.against_peers(args.shapes), flush=True)

    for task, title, header, lines in tables_without_a_race(found):
        if task in args.tasks:
            print("\n" + report.table(title, header, lines()), flush=True)

    if "verbs" in args.tasks:
        for text in verbs.tables(verbs.arguments([])):
            print("\n" + text, flush=True)

    if deeper := [
        f"FAILED: {peer} found a deeper minimum than histlike on {row.model}: {outcome.why}."
        for row in rows
        for peer, outcome in row.peers.items()
        if outcome.status == "deeper"
    ]:
        sys.exit("\n".join(deeper))


if __name__ == "__main__":
    main()
