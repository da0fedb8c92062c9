"""Plots latency and speed-up from the results of kohort-bench --json."""

import argparse
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from results import BadResults, Run, load, size_name


def name_of(run: Run, runs: list[Run]) -> str:
    """Names a run by what sets it apart from the others."""
    descriptions = (lambda r: r.collective, lambda r: f"{r.ranks} ranks", lambda r: f"{r.buffers} buffers", lambda r: r.mpi)
    parts = [describe(run) for describe in descriptions if len(set(map(describe, runs))) > 1]
    if len(runs) > 1 and not parts:
        parts = [run.path.stem]
    return ", ".join(parts + ["idle"] * run.idle)


def plot(runs: list[Run], title: str) -> Figure:
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    latency, speed_up = figure.subplots(1, 2, sharex=True)
    for index, run in enumerate(runs):
        sizes = [row.bytes for row in run.rows]
        name = name_of(run, runs)
        suffix = f", {name}" if name else ""
        ours = {"color": f"C{index}", "marker": "o", "markersize": 3}
        latency.plot(sizes, [row.kohort_us for row in run.rows], label="Kohort" + suffix, **ours)
        latency.plot(sizes, [row.mpi_us for row in run.rows], color=f"C{index}", linestyle=":", label="MPI" + suffix)
        speed_up.plot(sizes, [row.speed_up for row in run.rows], label=name or "Kohort", **ours)
    latency.set(yscale="log", ylabel="Time of a call (µs)")
    latency.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    speed_up.axhline(1, color="grey", linestyle=":")
    speed_up.set(ylabel="Speed-up over MPI", ylim=(0, None))
    largest = max(row.bytes for run in runs for row in run.rows)
    smallest = min(row.bytes for run in runs for row in run.rows)
    ticks = [16**power for power in range(9) if smallest <= 16**power <= largest]
    for axes in (latency, speed_up):
        axes.set_xscale("log" if smallest > 0 else "symlog", base=2)
        axes.set_xticks(ticks if len(ticks) > 1 else [smallest, largest])
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: size_name(value)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set_xlabel("Size")
        axes.grid(alpha=0.3)
        axes.legend(fontsize="small")
    figure.suptitle(title or f"{', '.join(dict.fromkeys(run.collective for run in runs))} beside {runs[0].mpi}", parse_math=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run plot", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, metavar="JSON")
    parser.add_argument("-o", "--output", required=True, type=Path, help="a .png, .svg or .pdf file")
    parser.add_argument("--title", default="")
    arguments = parser.parse_args()
    if arguments.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        parser.error(f"{arguments.output} should end in .png, .svg or .pdf")
    try:
        plot([load(path) for path in arguments.results], arguments.title).savefig(arguments.output, dpi=110)
    except (BadResults, OSError) as error:
        sys.exit(f"plot: {error}")


if __name__ == "__main__":
    main()
