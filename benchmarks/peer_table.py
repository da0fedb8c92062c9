"""Prints speed-ups over several MPI libraries, from files named COLLECTIVE.PEER.json."""

import sys
from pathlib import Path
from statistics import geometric_mean

from results import BadResults, Run, load, size_name


def line(label: str, speed_ups: list[float]) -> str:
    return f"{label:<20}" + "".join(f"{value:8.2f}" for value in (*speed_ups, geometric_mean(speed_ups)))


def over_the_fastest(group: list[Run]) -> list[float]:
    """Each speed-up is from one run, so the least is that over the fastest peer."""
    return [min(row.speed_up for row in rows) for rows in zip(*(run.rows for run in group))]


def main(paths: list[Path]) -> None:
    runs = [load(path) for path in paths]
    groups = {name: [run for run in runs if run.collective == name] for name in (run.collective for run in runs)}
    sizes = max((run.rows for run in runs), key=len)
    title = "speed-up over" if len(groups) == 1 else "over the fastest"
    print(f"{title:<20}" + "".join(f"{size_name(row.bytes):>8}" for row in sizes) + f"{'mean':>8}")
    if len(groups) > 1:
        for name, group in groups.items():
            speed_ups = over_the_fastest(group)
            print(line(name, speed_ups) if len(speed_ups) == len(sizes) else f"{name:<20}{speed_ups[0]:8.2f}")
        return
    for run in runs:
        print(line(run.path.stem.partition(".")[2], [row.speed_up for row in run.rows]), "", " ".join(run.mpi.split())[:40])
    print(line("the fastest", over_the_fastest(runs)))


if __name__ == "__main__":
    try:
        main([Path(name) for name in sys.argv[1:]])
    except BadResults as error:
        sys.exit(f"peer_table: {error}")
