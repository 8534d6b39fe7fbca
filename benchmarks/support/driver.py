"""Time a Python peer beside a C++ program that keeps running as a worker (see worker.h)."""

import json
import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

# Does the work once and returns the seconds that it took.
Timed = Callable[[], float]

# Idle OpenMP threads spin for a while (200 ms in LLVM's runtime) on the cores that the other
# process needs next.
SETTLE_SECONDS = 0.25


class Worker:
    """A program that calls thaw::bench::serve. Use it in a `with` statement."""

    def __init__(self, *command: str) -> None:
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()

    def call(self, command: str, **arguments: object) -> Any:
        """Run a command and return its result."""
        return self._request(command, arguments)["result"]

    def seconds(self, command: str, **arguments: object) -> float:
        """Run a command and return its time by the worker's own clock."""
        return float(self._request(command, arguments)["seconds"])

    def _request(self, command: str, arguments: Mapping[str, object]) -> Any:
        assert self._process.stdin and self._process.stdout
        request = json.dumps({"command": command, "arguments": arguments})
        print(request, file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        if not reply:
            raise RuntimeError(f"the worker ended with status {self._process.wait()} in {command}")
        return json.loads(reply)


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def alternate(contenders: Mapping[str, Timed], rounds: int, warmup: int = 1) -> dict[str, float]:
    """The median seconds of each contender. They take turns; warm-up rounds are not counted."""
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(warmup + rounds):
        for name, timed in contenders.items():
            time.sleep(SETTLE_SECONDS)
            samples[name].append(timed())
    return {name: statistics.median(times[warmup:]) for name, times in samples.items()}


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.{2 if seconds < 0.1 else 0}f} ms"


def ratio(value: float) -> str:
    return f"{value:.2f}x"


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """Print Markdown. The first row is the header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in [rows[0], ["-" * width for width in widths], *rows[1:]]:
        cells = (cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        print(f"| {' | '.join(cells)} |")
    print(flush=True)
