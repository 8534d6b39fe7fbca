"""Whole runs of thaw-finetune on MiniLM under each schedule, beside transformers' Trainer.

Needs the model in the Hugging Face cache, and the data under $THAW_DATA_DIR. A run is timed from
the start of its process to the end, so loading, the cache, validation, testing and saving all
count. The contenders take turns, seed by seed.
"""

import argparse
import csv
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from itertools import product
from pathlib import Path

from huggingface_hub import hf_hub_download
from support.driver import print_table, ratio

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
CONTENDERS = {
    "none": "`--schedule none`",
    "auto": "`--schedule auto`",
    "default": "the default schedule",
    "trainer": "transformers' `Trainer`",
}


@dataclass(frozen=True)
class Task:
    train: str
    test: str
    flags: str = ""
    metric: str = "test_accuracy"
    # Each word is replaced by an unrelated one, so that what the model knows of words misleads it.
    ciphered: bool = False
    # The columns of text and label, for the tasks that Trainer is given.
    columns: tuple[str, str] | None = None


BANKING = ("banking77/train.csv", "banking77/test.csv")
SICK = ("sick/train.tsv", "sick/test.tsv")
PAIRS = "--text-column sentence_A --text-pair-column sentence_B --label-column"
TASKS = {
    "banking77": Task(*BANKING, columns=("text", "category")),
    "swahili": Task(
        "afrisenti-swahili/train.tsv", "afrisenti-swahili/test.tsv", columns=("tweet", "label")
    ),
    "ciphered": Task(*BANKING, ciphered=True, columns=("text", "category")),
    "entailment": Task(*SICK, f"{PAIRS} entailment_judgment"),
    "relatedness": Task(*SICK, f"--task regress {PAIRS} relatedness_score", "test_spearman"),
    "emotions": Task(
        "goemotions/dev.tsv",
        "goemotions/test.tsv",
        "--task multi-label --no-header --text-column 1 --label-column 2",
        "test_f1",
    ),
    "entities": Task("wnut17/train.conll", "wnut17/test.conll", "--task tokens", "test_f1"),
}


@dataclass(frozen=True)
class Run:
    task: str
    contender: str
    seed: int
    score: float
    training_seconds: float
    seconds: float


def write_ciphered(files: Sequence[Path], vocabulary: Path, folder: Path) -> list[Path]:
    """4,000 rows of each file, with one substitution of words for both."""
    generator = random.Random(0)
    words = re.findall(r"^[a-z]{2,}$", vocabulary.read_text(encoding="utf-8"), re.MULTILINE)
    generator.shuffle(words)
    cipher: dict[str, str] = {}

    def substitute(word: re.Match[str]) -> str:
        return cipher.setdefault(word[0], words[len(cipher)])

    for file in files:
        with file.open(encoding="utf-8", newline="") as stream:
            header, *rows = csv.reader(stream)
        with (folder / file.name).open("w", encoding="utf-8", newline="") as stream:
            writer = csv.writer(stream)
            writer.writerow(header)
            for text, label in generator.sample(rows, min(len(rows), 4000)):
                writer.writerow([re.sub("[a-z]+", substitute, text.lower()), label])
    return [folder / file.name for file in files]


def measure(program: str, model: Path, name: str, contender: str, seed: int) -> Run:
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as folder:
        files = [Path(os.environ["THAW_DATA_DIR"]) / file for file in (task.train, task.test)]
        if task.ciphered:
            files = write_ciphered(files, model / "vocab.txt", Path(folder))
        out = Path(folder) / "run"
        command = [program, *task.flags.split()]
        if contender == "trainer":
            peer = Path(__file__).parent / "support" / "trainer.py"
            command = [sys.executable, str(peer), *(task.columns or ())]
        elif contender != "default":
            command += ["--schedule", contender]
        flags = {"model": model, "train": files[0], "test": files[1], "out": out, "seed": seed}
        command += [f"--{flag}={value}" for flag, value in flags.items()]

        start = time.perf_counter()
        subprocess.run(command, stdout=sys.stderr, check=True)
        seconds = time.perf_counter() - start
        metrics = json.loads((out / "metrics.json").read_text(encoding="utf-8"))
    return Run(name, contender, seed, metrics[task.metric], metrics["train_seconds"], seconds)


def summarise(runs: Sequence[Run]) -> None:
    table = [["Data", "Contender", "Score, %", "By seed", "Training", "Whole run", "Speed-up"]]
    for task, (contender, title) in product(TASKS, CONTENDERS.items()):
        own = [run for run in runs if (run.task, run.contender) == (task, contender)]
        if not own:
            continue
        plain = [run.seconds for run in runs if (run.task, run.contender) == (task, "none")]
        seconds = statistics.mean(run.seconds for run in own)
        table.append(
            [
                task,
                title,
                f"{statistics.mean(run.score for run in own) * 100:.2f}",
                ", ".join(f"{run.score * 100:.2f}" for run in own),
                f"{statistics.mean(run.training_seconds for run in own):.0f} s",
                f"{seconds:.0f} s",
                ratio(statistics.mean(plain) / seconds) if plain else "",
            ]
        )
    print_table(table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="thaw-finetune")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=["banking77", "swahili"])
    parser.add_argument(
        "--contenders", nargs="+", choices=CONTENDERS, default=["none", "auto", "trainer"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--record", type=Path, help="keeps the runs; those in it are not repeated")
    arguments = parser.parse_args()
    if "THAW_DATA_DIR" not in os.environ:
        parser.exit(message="time_to_accuracy: skipped, since THAW_DATA_DIR is not set\n")

    for file in ("model.safetensors", "tokenizer.json", "tokenizer_config.json", "vocab.txt"):
        hf_hub_download(MODEL, file)
    model = Path(hf_hub_download(MODEL, "config.json")).parent
    runs: list[Run] = []
    if arguments.record and arguments.record.exists():
        runs = [Run(**fields) for fields in json.loads(arguments.record.read_text())]

    for task, seed, contender in product(arguments.tasks, arguments.seeds, arguments.contenders):
        if contender == "trainer" and not TASKS[task].columns:
            continue
        if any((run.task, run.contender, run.seed) == (task, contender, seed) for run in runs):
            continue
        runs.append(measure(arguments.program, model, task, contender, seed))
        if arguments.record:
            arguments.record.write_text(json.dumps([asdict(run) for run in runs], indent=1))
    summarise(runs)


if __name__ == "__main__":
    main()
