"""Whole LoRA training steps beside PEFT with fused AdamW, on the batches of exported.py.

Needs the models on the Hugging Face Hub or in its cache, and banking77/train.csv under
$THAW_DATA_DIR.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from support.driver import SETTLE_SECONDS, Worker, milliseconds, print_table, ratio

import exported

RANK = 8
LEARNING_RATE = 5e-4

# For each model, thaw's way in, and the layers that are adapted: PEFT's default, then all.
SUBJECTS: dict[str, tuple[dict[str, str | None], list[list[str]]]] = {
    "MiniLM": (
        {"own encoder": "head", "exported": "classifier"},
        [["query", "value"], ["query", "key", "value", "output.dense", "intermediate.dense"]],
    ),
    "SmolLM2-135M": (
        {"exported": None},
        [["q_proj", "v_proj"], [f"{x}_proj" for x in ("q", "k", "v", "o", "gate", "up", "down")]],
    ),
}


def measure(
    name: str, targets: list[str], files: dict[str, list[str]], arguments: argparse.Namespace
) -> list[list[str]]:
    case = exported.CASES[name]
    lora = {"rank": RANK, "dropout": arguments.dropout}
    folders = {
        "own encoder": Path(hf_hub_download(case.source, "config.json")).parent,
        "exported": arguments.keep / name,
    }
    with contextlib.ExitStack() as stack:
        peer = stack.enter_context(Worker(sys.executable, exported.__file__, "--peer"))
        options = {"r": RANK, "lora_dropout": arguments.dropout, "target_modules": targets}
        peer.call("load", source=case.source, task=case.task, compiled=False, lora=options)
        turns = {"PEFT": (peer, "shuffled"), "grouped": (peer, "grouped")}
        for way, head in SUBJECTS[name][0].items():
            turns[way] = (stack.enter_context(Worker(arguments.program)), "shuffled")
            turns[way][0].call(
                "load",
                kind=way,
                folder=str(folders[way]),
                padding_mask="attention_mask",
                labels=[str(label) for label in range(exported.CLASSES)],
                lr=LEARNING_RATE,
                lora=lora | {"layers": ", ".join(f"**.{end}" for end in targets), "head": head},
            )
        seconds: dict[str, float] = defaultdict(float)
        for turn, index in enumerate([-1, *range(arguments.steps)]):  # One warms up.
            for contender, (worker, order) in turns.items():
                time.sleep(SETTLE_SECONDS)
                spent = worker.call("step", file=files[order][index])
                seconds[contender] += spent / arguments.steps if turn > 0 else 0
    return [
        [
            f"{name}, {way}, {case.rows} rows",
            "query, value" if len(targets) == len(SUBJECTS[name][1][0]) else "all linear",
            milliseconds(seconds[way]),
            milliseconds(seconds["PEFT"]),
            *(ratio(seconds[other] / seconds[way]) for other in ("PEFT", "grouped")),
        ]
        for way in SUBJECTS[name][0]
    ]


def prepare(name: str, arguments: argparse.Namespace) -> dict[str, list[str]]:
    """Export the model, and write the files of its batches in each order."""
    case = exported.CASES[name]
    if not (arguments.keep / name).exists():
        labels = [] if case.task == "causal-lm" else ["--labels", str(exported.CLASSES)]
        command = [case.source, "--task", case.task, "--out", str(arguments.keep / name), *labels]
        subprocess.run([sys.executable, exported.EXPORTER, *command], check=True)
    torch.manual_seed(0)
    files: dict[str, list[str]] = defaultdict(list)
    for order, batches in exported.make_batches(case, arguments.steps).items():
        for index, batch in enumerate(batches):
            files[order].append(str(arguments.keep / f"{order}-{index}.safetensors"))
            save_file(batch, files[order][-1])
    return files


def main() -> None:
    transformers.logging.set_verbosity_error()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--models", nargs="+", choices=SUBJECTS, default=list(SUBJECTS))
    parser.add_argument("--dropout", type=float, default=0, help="of the adapters")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports for another run")
    arguments = parser.parse_args()
    if "THAW_DATA_DIR" not in os.environ:
        parser.exit(message="lora: skipped, since THAW_DATA_DIR is not set\n")

    rows = [["Model", "Adapted", "thaw", "PEFT", "Speed-up", "Over grouped"]]
    with tempfile.TemporaryDirectory() as temporary:
        arguments.keep = arguments.keep or Path(temporary)
        for name in arguments.models:
            files = prepare(name, arguments)
            for targets in SUBJECTS[name][1]:
                rows += measure(name, targets, files, arguments)
    print_table(rows)


if __name__ == "__main__":
    main()
