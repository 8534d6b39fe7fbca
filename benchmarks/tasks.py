"""thaw-finetune beside transformers on each task, with the same settings and the same batches.

    ./dev python benchmarks/tasks.py build/dev/bin/bench_tasks [ROW...] [--epochs N] [--no-dropout]

Both start from the same weights, with nothing thawed late and nothing held out, so that they
differ only by dropout's masks. With --no-dropout they agree at every step. transformers runs in a
plain loop with fused AdamW, on batches padded to their longest row. THAW_DATA_DIR has the data.
"""

import argparse
import csv
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers
from safetensors import safe_open
from support.driver import print_table, ratio
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "scripts"))
import transformers_tasks as reference  # noqa: E402
from transformers_tasks import Example, Row, Task  # noqa: E402

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MAX_LENGTH = 128


def read_tsv(file: Path) -> list[list[str]]:
    with file.open(encoding="utf-8", newline="") as stream:
        return [[cell.strip() for cell in row] for row in csv.reader(stream, delimiter="\t")]


def read_conll(file: Path) -> list[Example]:
    examples = [Example([], [])]
    for line in file.read_text("utf-8").split("\n"):
        if line.strip():
            word, tag = line.split("\t")
            examples[-1].text.append(word)
            examples[-1].label.append(tag)
        elif examples[-1].text:
            examples.append(Example([], []))
    return [example for example in examples if example.text]


@dataclass
class Setup:
    task: str
    model: str
    train: str
    test: str
    read: Callable[[Path], list[Example]]
    flags: str = ""
    batch_size: int = 32
    rate: float = 2e-4
    freezes_embeddings: bool = False

    @property
    def head_rate(self) -> float:
        return min(25 * self.rate, 0.01)


SICK = (MINILM, "sick/train.tsv", "sick/test.tsv")
PAIRS = "--text-column sentence_A --text-pair-column sentence_B --label-column"
SETUPS = {
    "classify": Setup(
        "classify",
        *SICK,
        lambda file: [Example(r[1], r[4], r[2]) for r in read_tsv(file)[1:]],
        f"{PAIRS} entailment_judgment",
    ),
    "regress": Setup(
        "regress",
        *SICK,
        lambda file: [Example(r[1], float(r[3]), r[2]) for r in read_tsv(file)[1:]],
        f"{PAIRS} relatedness_score",
    ),
    "multi-label": Setup(
        "multi-label",
        MINILM,
        "goemotions/dev.tsv",
        "goemotions/test.tsv",
        lambda file: [Example(r[0], r[1].split(",")) for r in read_tsv(file)],
        "--no-header --text-column 1 --label-column 2",
    ),
    "tokens": Setup(
        "tokens", MINILM, "wnut17/train.conll", "wnut17/test.conll", read_conll, batch_size=16
    ),
    "causal-lm": Setup(
        "causal-lm",
        "distilbert/distilgpt2",
        "shakespeare/input.txt",
        "shakespeare/input.txt",
        lambda file: [Example(file.read_text("utf-8"))],
        batch_size=8,
    ),
    # Slow, and run only if it is named.
    "swahili": Setup(
        "classify",
        "FacebookAI/xlm-roberta-base",
        "afrisenti-swahili/train.tsv",
        "afrisenti-swahili/test.tsv",
        lambda file: [Example(*r) for r in read_tsv(file)[1:]],
        rate=5e-5,
        freezes_embeddings=True,
    ),
}


@dataclass
class Outcome:
    metrics: dict[str, float]
    losses: list[float]
    train_seconds: float
    # With loading, tokenizing, testing and saving. Python's imports are left out.
    whole_seconds: float


@dataclass
class Comparison:
    setup: Setup
    arguments: argparse.Namespace
    scratch: Path

    def __post_init__(self) -> None:
        data = Path(os.environ["THAW_DATA_DIR"])
        self.train, self.test = data / self.setup.train, data / self.setup.test
        if self.setup.task == "causal-lm":  # The end of the text is the test.
            text = self.train.read_text("utf-8")
            self.train, self.test = self.scratch / "train.txt", self.scratch / "test.txt"
            self.train.write_text(text[:80_000], "utf-8")
            self.test.write_text(text[-20_000:], "utf-8")
        self.start = self.starting_folder()

    def starting_folder(self) -> Path:
        transformers.AutoTokenizer.from_pretrained(self.setup.model)
        source = Path(huggingface_hub.hf_hub_download(self.setup.model, "model.safetensors")).parent
        config = transformers.AutoConfig.from_pretrained(self.setup.model)
        if self.arguments.no_dropout:
            rates = [key for key, value in vars(config).items() if "drop" in key and value]
            config.update(dict.fromkeys(rates, 0.0))
        folder = self.scratch / "start"
        config.save_pretrained(folder)
        for file in source.iterdir():
            if file.is_file() and not (folder / file.name).exists():
                (folder / file.name).symlink_to(file)
        return folder

    def draw(self, stream: str, rows: int, batch_size: int, steps: int) -> Any:
        command = [self.arguments.program, stream, *map(str, (rows, batch_size, steps))]
        return json.loads(subprocess.check_output(command))

    def batches(self, task: Task, examples: list[Example]) -> list[list[Row]]:
        """The trainer shuffles its examples to split them, and then its rows in each epoch."""
        groups = [task.rows(example) for example in examples]
        if task.name == "causal-lm":
            groups = [[block] for block in groups[0]]
        order = self.draw("split", len(groups), len(groups), 1)[0]
        rows = [row for index in order for row in groups[index]]
        size = self.setup.batch_size
        steps = min(self.arguments.epochs * math.ceil(len(rows) / size), self.arguments.max_steps)
        return [[rows[i] for i in batch] for batch in self.draw("order", len(rows), size, steps)]

    def new_model(self, task: Task) -> Any:
        auto_class = getattr(transformers, reference.AUTO_CLASSES[task.name])
        if task.name == "causal-lm":
            return auto_class.from_pretrained(self.start)
        problem_type = reference.PROBLEM_TYPES.get(task.name)
        model = auto_class.from_pretrained(
            self.start, id2label=dict(enumerate(task.labels)), problem_type=problem_type
        )
        for parameter in getattr(model.classifier, "out_proj", model.classifier).parameters():
            parameter.data.zero_()
        if hasattr(model.classifier, "dense"):  # thaw takes the folder's pooler for it.
            with safe_open(self.start / "model.safetensors", "pt") as file:
                for name, parameter in model.classifier.dense.named_parameters():
                    parameter.data.copy_(file.get_tensor(f"roberta.pooler.dense.{name}"))
        model.base_model.embeddings.requires_grad_(not self.setup.freezes_embeddings)
        return model

    def rate_of(self, name: str, depth: int) -> float:
        """Under a new head, each layer has 0.9 of the rate of the one above."""
        if name.startswith("classifier.") and ".dense." not in name:
            return self.setup.head_rate
        if ".encoder.layer." in name:
            return self.setup.rate * math.pow(0.9, depth - int(name.split(".")[3]))
        return self.setup.rate * math.pow(0.9, depth + 1 if ".embeddings." in name else 0)

    def train_model(self, task: Task, model: Any, batches: list[list[Row]]) -> list[float]:
        groups: dict[tuple[float, float], list[torch.Tensor]] = {}
        for name, parameter in model.named_parameters():
            rate = self.rate_of(name, model.config.num_hidden_layers)
            groups.setdefault((rate, 0.01 if parameter.dim() > 1 else 0.0), []).append(parameter)
        optimizer = torch.optim.AdamW(
            [
                {"params": p, "lr": rate, "weight_decay": decay}
                for (rate, decay), p in groups.items()
            ],
            fused=True,
        )
        steps, losses = len(batches), []
        rates = transformers.get_linear_schedule_with_warmup(optimizer, steps // 30, steps)
        model.train()
        for rows in batches:
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.bfloat16, enabled=self.arguments.bf16):
                loss = model(**task.batch(rows)).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            rates.step()
            losses.append(loss.item())
        return losses

    def run_transformers(self) -> Outcome:
        start, name = time.perf_counter(), self.setup.task
        train, test = self.setup.read(self.train), self.setup.read(self.test)
        labels, mean, deviation = ["score"], 0.0, 1.0
        if name == "regress":
            scores = [example.label for example in train]
            mean, deviation = statistics.fmean(scores), statistics.pstdev(scores)
            train = [Example(e.text, (e.label - mean) / deviation, e.pair) for e in train]
        elif name != "causal-lm":
            labels = sorted(
                {x for e in train for x in ([e.label] if name == "classify" else e.label)}
            )
        task = Task(
            name, transformers.AutoTokenizer.from_pretrained(self.start), labels, MAX_LENGTH
        )
        torch.manual_seed(0)
        model, batches = self.new_model(task), self.batches(task, train)

        begun = time.perf_counter()
        losses = self.train_model(task, model, batches)
        train_seconds = time.perf_counter() - begun
        answers = task.answers(model, test)
        if name == "regress":
            answers = [answer * deviation + mean for answer in answers]
        metrics = task.metrics(test, answers)
        model.save_pretrained(self.scratch / "transformers")
        return Outcome(metrics, losses, train_seconds, time.perf_counter() - start)

    def run_thaw(self) -> Outcome:
        setup, arguments, model, out = self.setup, self.arguments, self.start, self.scratch / "run"
        flags = f"""{setup.flags} --task {setup.task} --schedule none --validation-share 0
            --epochs {arguments.epochs} --max-steps {arguments.max_steps} --max-length {MAX_LENGTH}
            --batch-size {setup.batch_size} --learning-rate {setup.rate}""".split()
        flags += ["--bf16"] * arguments.bf16 + ["--freeze", "embeddings"] * setup.freezes_embeddings
        if setup.task == "causal-lm":
            model = self.scratch / "export"
            exporter = [sys.executable, str(ROOT / "apps/export/thaw_export.py"), str(self.start)]
            subprocess.run([*exporter, "--task", setup.task, "--out", model], check=True)
        else:
            flags += ["--head-learning-rate", str(setup.head_rate)]
        files = {"model": model, "train": self.train, "test": self.test, "out": out}
        flags += [f"--{name}={path}" for name, path in files.items()]
        start = time.perf_counter()
        subprocess.check_output([arguments.program.with_name("thaw-finetune"), *flags])
        seconds = time.perf_counter() - start
        metrics = json.loads((out / "metrics.json").read_text("utf-8"))
        log = EventAccumulator(str(next(out.rglob("*tfevents*")).parent)).Reload()
        losses = [event.value for event in log.Scalars("train/loss")]
        return Outcome(metrics, losses, metrics["train_seconds"], seconds)

    def table_row(self) -> list[str]:
        ours, theirs = self.run_thaw(), self.run_transformers()
        task, model = reference.load_trained(self.setup.task, self.scratch / "run/model")
        test = self.setup.read(self.test)
        reloaded = task.metrics(test, task.answers(model, test))
        gap = max(abs(a - b) for a, b in zip(ours.losses, theirs.losses, strict=True))
        return [
            str(len(ours.losses)),
            ", ".join(name.removeprefix("test_") for name in reloaded),
            *(
                ", ".join(f"{metrics[name]:.4f}" for name in reloaded)
                for metrics in (ours.metrics, reloaded, theirs.metrics)
            ),
            f"{gap:.1e}",
            *(
                f"{a:.0f} s, {b:.0f} s: {ratio(b / a)}"
                for a, b in (
                    (ours.train_seconds, theirs.train_seconds),
                    (ours.whole_seconds, theirs.whole_seconds),
                )
            ),
        ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("program", type=Path, help="bench_tasks, with thaw-finetune beside it")
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(SETUPS))
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--max-steps", type=int, default=10**9)
    parser.add_argument("--no-dropout", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(SETUPS):
        parser.error(f"there is no row {unknown.pop()}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()

    table = [["", "Steps", "Metrics", "thaw", "its folder in transformers", "transformers"]]
    table[0] += ["Largest gap in a step's loss", "Training: thaw, transformers", "Whole run"]
    for name in arguments.rows or reference.AUTO_CLASSES:
        with tempfile.TemporaryDirectory() as scratch:
            table.append([name, *Comparison(SETUPS[name], arguments, Path(scratch)).table_row()])
    print_table(table)


if __name__ == "__main__":
    main()
