"""Time linear_cross_entropy beside libtorch's three ops and PyTorch's chunked form."""

import sys
from functools import partial
from typing import NamedTuple

import torch
from support.driver import Timed, Worker, alternate, milliseconds, print_table, ratio, seconds_of

ROWS, WIDTH, CLASSES = 2048, 384, 30522
TEMPERATURE = 0.7


class Case(NamedTuple):
    name: str
    ignored: float = 0  # the share of rows
    frozen: bool = False


ALL_TRAINS = Case("all rows, the head trains")
CASES = (ALL_TRAINS, Case("half the rows ignored", ignored=0.5), Case("frozen head", frozen=True))


def set_up(worker: Worker, rows: int, case: Case = ALL_TRAINS) -> None:
    sizes = {"rows": rows, "width": WIDTH, "classes": CLASSES}
    worker.call("set_up", temperature=TEMPERATURE, **sizes, **case._asdict())


def pytorch_chunked(case: Case, **options: object) -> Timed:
    """PyTorch's form has no temperature, so it is spared that work."""
    x = torch.randn(ROWS, WIDTH, requires_grad=True)
    weight = (0.02 * torch.randn(CLASSES, WIDTH)).requires_grad_(not case.frozen)
    bias = torch.zeros(CLASSES, requires_grad=not case.frozen)
    labels = torch.randint(CLASSES, (ROWS,)).masked_fill(torch.rand(ROWS) < case.ignored, -100)
    chunking = torch.nn.LinearCrossEntropyOptions(**options)

    def work() -> None:
        loss = torch.nn.functional.linear_cross_entropy(
            x, weight, labels, linear_bias=bias, options=chunking
        )
        torch.autograd.grad(loss, (x,) if case.frozen else (x, weight, bias))

    return partial(seconds_of, work)


def compare_times(program: str, case: Case) -> None:
    with Worker(program) as worker:
        set_up(worker, ROWS, case)
        run = partial(worker.seconds, "run")
        contenders: dict[str, Timed] = {
            "thaw": partial(run, way="thaw"),
            "libtorch: linear, divide, cross-entropy": partial(run, way="libtorch"),
            "PyTorch: chunked, 384 rows at a time": pytorch_chunked(
                case, batch_chunk_size=384, chunking_method=None
            ),
        }
        if case == ALL_TRAINS:
            contenders["PyTorch: chunked, default options"] = pytorch_chunked(case)
            contenders["thaw, with every product by the BLAS"] = partial(run, way="blas")
            contenders["three products alone, by at::mm"] = partial(run, way="products")
        times = alternate(contenders, rounds=5 if case == ALL_TRAINS else 3)
    rows = [[name, milliseconds(time), ratio(time / times["thaw"])] for name, time in times.items()]
    print_table([[f"{ROWS} x {WIDTH} x {CLASSES}: {case.name}", "Time", "Over thaw's"], *rows])


def compare_memory(program: str) -> None:
    """Each figure is the first call of a new process, so that no freed memory can be reused."""
    table = [["Way", "Rows", "Peak memory beyond inputs and gradients"]]
    for way, rows in (("libtorch", ROWS), ("thaw", ROWS), ("thaw", 10 * ROWS)):
        with Worker(program) as worker:
            set_up(worker, rows)
            table.append([way, str(rows), f"{worker.call('extra_bytes', way=way) / 1e6:.0f} MB"])
    print_table(table)


if __name__ == "__main__":
    torch.manual_seed(0)
    for each in CASES:
        compare_times(sys.argv[1], each)
    compare_memory(sys.argv[1])
