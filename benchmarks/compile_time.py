"""What thaw/thaw.h adds to the time that a file which includes torch/torch.h takes to compile."""

import os
import resource
import shutil
import subprocess
from functools import partial
from pathlib import Path

from support.driver import alternate, print_table

INCLUDE = Path(__file__).absolute().parent.parent / "include"
PROGRAM = "int main() { return torch::nn::Linear(2, 2)(torch::ones(2)).dim(); }\n"
ROUNDS = 3


def compile_seconds(compiler: str, headers: list[str]) -> float:
    """Processor time, with no precompiled header and no cache."""
    torch = Path(os.environ["CONDA_PREFIX"]) / "include"
    flags = ["-std=c++20", "-O2", f"-I{INCLUDE}", f"-isystem{torch}"]
    flags.append(f"-isystem{torch / 'torch/csrc/api/include'}")
    source = "".join(f"#include <{header}>\n" for header in headers) + PROGRAM
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [compiler, *flags, "-xc++", "-c", "-", "-o", os.devnull]
    subprocess.run(command, input=source, text=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    rows = [["compiler", "torch/torch.h", "and thaw/thaw.h", "added"]]
    for compiler in filter(shutil.which, ["clang++", "g++-12"]):
        seconds = alternate(
            {
                "without": partial(compile_seconds, compiler, ["torch/torch.h"]),
                "with": partial(compile_seconds, compiler, ["torch/torch.h", "thaw/thaw.h"]),
            },
            ROUNDS,
            warmup=0,
        )
        added = seconds["with"] / seconds["without"] - 1
        rows.append([compiler, *(f"{value:.1f} s" for value in seconds.values()), f"{added:.0%}"])
    print_table(rows)


if __name__ == "__main__":
    main()
