"""Time linear_cross_entropy beside libtorch's three ops and PyTorch's chunked form."""

import sys
from functools import partial

import torch
from support.driver import Timed, Worker, alternate, milliseconds, print_table, ratio, seconds_of

ROWS, WIDTH, CLASSES = 2048, 384, 30522
TEMPERATURE = 0.7


def set_up(worker: Worker, rows: int) -> None:
    worker.call("set_up", rows=rows, width=WIDTH, classes=CLASSES, temperature=TEMPERATURE)


def pytorch_chunked(**options: object) -> Timed:
    """PyTorch's form has no temperature, so it is spared that work."""
    x = torch.randn(ROWS, WIDTH, requires_grad=True)
    weight = (0.02 * torch.randn(CLASSES, WIDTH)).requires_grad_()
    bias = torch.zeros(CLASSES, requires_grad=True)
    labels = torch.randint(CLASSES, (ROWS,))
    chunking = torch.nn.LinearCrossEntropyOptions(**options)

    def work() -> None:
        loss = torch.nn.functional.linear_cross_entropy(
            x, weight, labels, linear_bias=bias, options=chunking
        )
        torch.autograd.grad(loss, (x, weight, bias))

    return partial(seconds_of, work)


def compare_times(program: str) -> None:
    with Worker(program) as worker:
        set_up(worker, ROWS)
        contenders: dict[str, Timed] = {
            "thaw": partial(worker.seconds, "run", way="thaw"),
            "libtorch: linear, divide, cross-entropy": partial(
                worker.seconds, "run", way="libtorch"
            ),
            "PyTorch: chunked, default options": pytorch_chunked(),
            "PyTorch: chunked, 384 rows at a time": pytorch_chunked(
                batch_chunk_size=384, chunking_method=None
            ),
            "floor: three products by at::mm": partial(worker.seconds, "run", way="products"),
        }
        times = alternate(contenders, rounds=3)
    rows = [[name, milliseconds(time), ratio(time / times["thaw"])] for name, time in times.items()]
    print_table([[f"{ROWS} x {WIDTH} x {CLASSES}", "Time", "Over thaw's"], *rows])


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
    compare_times(sys.argv[1])
    compare_memory(sys.argv[1])
