"""The time that a hook adds, and the instructions that an idle hookable module adds."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

FUNCTIONS = ("hookable_calls", "stock_calls")


def count_instructions(program: str) -> list[int]:
    with tempfile.TemporaryDirectory() as folder:
        options = [f"--callgrind-out-file={folder}/counts", "--collect-atstart=no"]
        for function in FUNCTIONS:
            options += [f"--toggle-collect={function}", f"--dump-after={function}"]
        command = ["valgrind", "--tool=callgrind", "--quiet", *options, program, "count"]
        subprocess.run(command, check=True)
        dumps = [Path(folder, f"counts.{part}").read_text(errors="replace") for part in (1, 2)]
    return [int(re.findall(r"^totals: (\d+)", dump, re.MULTILINE)[0]) for dump in dumps]


def main() -> None:
    subprocess.run([sys.argv[1]], check=True)
    if shutil.which("valgrind") is None:
        print("Install valgrind to count the instructions of an idle hookable module.")
        return
    hookable, stock = count_instructions(sys.argv[1])
    print(f"Instructions: idle hookable {hookable:,}, stock {stock:,}: {hookable / stock - 1:+.2%}")


if __name__ == "__main__":
    main()
