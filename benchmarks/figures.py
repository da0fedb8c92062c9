"""Runs the commands in a page's console blocks, and puts under each the median of what it prints in three runs."""

import argparse
import hashlib
import itertools
import re
import subprocess
import sys
from pathlib import Path

RUNS = 3
BLOCK = re.compile(r"(?<=^```console\n).*?(?=^```$)", re.MULTILINE | re.DOTALL)
NUMBER = re.compile(r"( *-?\d+(?:\.\d+)?(?:e[-+]\d+)?)")


class Failure(Exception):
    pass


def median_line(lines: tuple[str, ...]) -> str:
    """Each number is the median of its own, and keeps its column."""
    splits = [NUMBER.split(line) for line in lines]
    if len({tuple(text.strip() for text in split[::2]) for split in splits}) > 1:
        raise Failure("its runs differ in more than their numbers:\n" + "\n".join(lines))
    parts = splits[0]
    for i in range(1, len(parts), 2):
        ordered = sorted((split[i] for split in splits), key=float)
        parts[i] = ordered[len(ordered) // 2].strip().rjust(len(parts[i]))
    return "".join(parts).rstrip()


def median_output(outputs: list[str]) -> str:
    rows = itertools.zip_longest(*(output.strip("\n").splitlines() for output in outputs), fillvalue="")
    return "".join(median_line(row) + "\n" for row in rows)


def commands_in(block: str) -> list[str]:
    return [line[2:] for line in block.splitlines() if line.startswith("$ ")]


def output_of(command: str, run: int, folder: Path) -> str:
    kept = folder / f"{hashlib.sha256(command.encode()).hexdigest()[:12]}.{run}.txt"
    if not kept.exists():
        print(f"==> run {run + 1} of {RUNS}: {command}", file=sys.stderr, flush=True)
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode != 0:
            raise Failure(f"`{command}` ended with status {done.returncode}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
        kept.write_text(done.stdout)
    return kept.read_text()


def refresh(page: Path, folder: Path) -> None:
    commands = [command for block in BLOCK.findall(page.read_text()) for command in commands_in(block)]
    if not commands:
        raise Failure(f"{page} has no console block with a command")
    # A command's runs lie far apart, so that a slow spell of the machine falls on one of them at most.
    runs = [{command: output_of(command, run, folder) for command in commands} for run in range(RUNS)]

    def transcript(command: str) -> str:
        try:
            return f"$ {command}\n{median_output([run[command] for run in runs])}"
        except Failure as error:
            raise Failure(f"`{command}`: {error}") from error

    page.write_text(BLOCK.sub(lambda block: "\n".join(map(transcript, commands_in(block[0]))), page.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(prog="./run figures", description=__doc__)
    parser.add_argument("--resume", action="store_true", help="keep the outputs of an attempt that did not end")
    parser.add_argument("--page", type=Path, default=Path("docs/performance.md"))
    parser.add_argument("--outputs", type=Path, default=Path("build/figures"), help="the folder for each run's output")
    options = parser.parse_args()
    try:
        options.outputs.mkdir(parents=True, exist_ok=True)
        for kept in [] if options.resume else options.outputs.glob("[0-9a-f]" * 12 + ".[0-9].txt"):
            kept.unlink()
        refresh(options.page, options.outputs)
    except (Failure, OSError, UnicodeError) as error:
        sys.exit(f"figures: {error}\n{options.page} is unchanged; --resume goes on from here.")


if __name__ == "__main__":
    main()
