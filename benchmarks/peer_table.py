"""Prints speed-ups over several MPI libraries, from files named COLLECTIVE.PEER.json."""

import sys
from pathlib import Path
from statistics import geometric_mean

from results import BadResults, load, size_name


def line(label: str, speed_ups: list[float]) -> str:
    return f"{label:<24}" + "".join(f"{value:9.2f}" for value in (*speed_ups, geometric_mean(speed_ups)))


def main(paths: list[Path]) -> None:
    runs = [load(path) for path in paths]
    for collective in dict.fromkeys(run.collective for run in runs):
        group = [run for run in runs if run.collective == collective]
        print(f"\n{collective:<24}" + "".join(f"{size_name(row.bytes):>9}" for row in group[0].rows) + f"{'mean':>9}")
        for run in group:
            print(line(run.path.stem.partition(".")[2], [row.speed_up for row in run.rows]), "", " ".join(run.mpi.split())[:40])
        # Each speed-up is from one run, so the least is that over the fastest peer.
        print(line("the fastest at each size", [min(row.speed_up for row in rows) for rows in zip(*(run.rows for run in group))]))


if __name__ == "__main__":
    try:
        main([Path(name) for name in sys.argv[1:]])
    except BadResults as error:
        sys.exit(f"peer_table: {error}")
