"""Fine-tuning all of MiniLM on Banking77, beside transformers with fused AdamW.

Needs the model in the Hugging Face cache, and banking77/train.csv under $THAW_DATA_DIR.
"""

import argparse
import csv
import os
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from support.driver import SETTLE_SECONDS, Worker, milliseconds, print_table, ratio, seconds_of
from transformers.trainer_pt_utils import get_length_grouped_indices

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
BATCH_SIZE = 32
LEARNING_RATE = 5e-5
STEPS_PER_TURN = 4

Batch = dict[str, torch.Tensor]


class Data:
    def __init__(self, file: Path, folder: str) -> None:
        with file.open(encoding="utf-8", newline="") as stream:
            rows = list(csv.DictReader(stream))
        self.labels = sorted({row["category"] for row in rows})
        self._targets = torch.tensor([self.labels.index(row["category"]) for row in rows])
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self._ids = [torch.tensor(ids) for ids in tokenizer([r["text"] for r in rows]).input_ids]

    def shuffled(self) -> list[Batch]:
        return self._batches(torch.randperm(len(self._ids)).tolist())

    def grouped_by_length(self) -> list[Batch]:
        """As transformers' Trainer groups them."""
        return self._batches(get_length_grouped_indices(list(map(len, self._ids)), BATCH_SIZE))

    def _batches(self, order: list[int]) -> list[Batch]:
        batches = []
        for start in range(0, len(order), BATCH_SIZE):
            rows = order[start : start + BATCH_SIZE]
            ids = torch.nn.utils.rnn.pad_sequence([self._ids[i] for i in rows], batch_first=True)
            mask = (ids != 0).long()
            batches.append(
                {"input_ids": ids, "attention_mask": mask, "labels": self._targets[rows]}
            )
        return batches


class Peer:
    def __init__(self, folder: str, classes: int) -> None:
        kind = transformers.AutoModelForSequenceClassification
        self._model = kind.from_pretrained(folder, num_labels=classes).train()
        self._optimizer = torch.optim.AdamW(self._model.parameters(), LEARNING_RATE, fused=True)

    def seconds(self, batches: Sequence[Batch]) -> float:
        def train() -> None:
            for batch in batches:
                self._optimizer.zero_grad()
                self._model(**batch).loss.backward()
                self._optimizer.step()

        time.sleep(SETTLE_SECONDS)
        return seconds_of(train)


def send(worker: Worker, batches: Sequence[Batch]) -> None:
    lists = [{key: value.flatten().tolist() for key, value in batch.items()} for batch in batches]
    worker.call("set_batches", batches=lists)
    time.sleep(SETTLE_SECONDS)


def take_turns(
    worker: Worker, peer: Peer, ours: Sequence[Batch], theirs: Sequence[Batch], floor: bool = False
) -> dict[str, float]:
    """The seconds that each side takes for its batches, a few steps at a time."""
    seconds: dict[str, float] = defaultdict(float)
    for start in range(0, len(ours), STEPS_PER_TURN):
        turn = slice(start, start + STEPS_PER_TURN)
        send(worker, ours[turn])
        seconds["thaw"] += worker.seconds("train")
        if floor:
            seconds["floor"] += worker.call("products")
        seconds["peer"] += peer.seconds(theirs[turn])
    return seconds


def spread(batches: list[Batch], count: int) -> list[Batch]:
    """`count` batches at even ranks of size, so that they stand for all."""
    ranked = sorted(batches, key=lambda b: (b["input_ids"].numel(), int(b["attention_mask"].sum())))
    picked = [ranked[int((i + 0.5) * len(ranked) / count)] for i in range(count)]
    return [picked[i] for i in torch.randperm(count).tolist()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--steps", type=int, default=16, help="steps on the same batches")
    parser.add_argument("--epoch-steps", type=int, default=16, help="of the epoch's 313, to time")
    parser.add_argument("--probe-pairs", type=int, default=30, help="steps with and without probes")
    arguments = parser.parse_args()
    if "THAW_DATA_DIR" not in os.environ:
        parser.exit(message="training_step: skipped, since THAW_DATA_DIR is not set\n")

    torch.manual_seed(0)
    hf_hub_download(MODEL, "model.safetensors")
    folder = str(Path(hf_hub_download(MODEL, "config.json")).parent)
    data = Data(Path(os.environ["THAW_DATA_DIR"]) / "banking77" / "train.csv", folder)
    shuffled, grouped = data.shuffled(), data.grouped_by_length()
    peer = Peer(folder, len(data.labels))

    with Worker(arguments.program) as worker:
        settings = {"folder": folder, "labels": data.labels, "lr": LEARNING_RATE}
        worker.call("load", **settings)
        take_turns(worker, peer, shuffled[:3], shuffled[:3])  # Warms up.

        same = spread(shuffled, arguments.steps)
        step = take_turns(worker, peer, same, same, floor=True)
        count = min(arguments.epoch_steps, len(shuffled))
        epoch = take_turns(worker, peer, spread(shuffled, count), spread(grouped, count))
        send(worker, shuffled[: arguments.probe_pairs])
        probing = worker.call("probed_over_plain", **settings)

    print_table(
        [
            ["Work", "thaw", "transformers", "Ratio", "thaw over its products alone"],
            [
                "a step, same shuffled batches",
                *(milliseconds(step[side] / len(same)) for side in ("thaw", "peer")),
                ratio(step["peer"] / step["thaw"]),
                ratio(step["thaw"] / step["floor"]),
            ],
            [
                f"an epoch from {count} of {len(shuffled)} steps, theirs grouped by length",
                *(f"{epoch[side] / count * len(shuffled):.0f} s" for side in ("thaw", "peer")),
                ratio(epoch["peer"] / epoch["thaw"]),
                "",
            ],
        ]
    )
    print(f"A probe on every layer changes the time of a step by {probing - 1:+.1%}.\n")


if __name__ == "__main__":
    main()
