"""MiniLM on Banking77 with the embeddings and four of six layers frozen, beside transformers.

Needs the model in the Hugging Face cache, and banking77/train.csv under $THAW_DATA_DIR.
"""

import argparse
import os
from collections.abc import Sequence
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from support.driver import Worker, alternate, milliseconds, print_table, ratio, seconds_of
from training_step import BATCH_SIZE, LEARNING_RATE, MODEL, Batch, Data, spread

FROZEN = ["embeddings", *(f"encoder.layer.{i}" for i in range(4))]
IDLE_APPLIES = 100_000
USUAL = "transformers"
LEAN = "transformers, frozen layers in eval mode"


class FrozenPeer:
    """requires_grad_(False) leaves dropout on. Without it the frozen layers do what thaw's do."""

    def __init__(self, folder: str, classes: int, frozen_dropout: bool) -> None:
        kind = transformers.AutoModelForSequenceClassification
        self._model = kind.from_pretrained(folder, num_labels=classes).train()
        for name in FROZEN:
            self._model.bert.get_submodule(name).requires_grad_(False).train(frozen_dropout)
        trainable = [p for p in self._model.parameters() if p.requires_grad]
        self._optimizer = torch.optim.AdamW(trainable, LEARNING_RATE, fused=True)

    def epoch(self, batches: Sequence[Batch]) -> None:
        for batch in batches:
            self._optimizer.zero_grad()
            self._model(**batch).loss.backward()
            self._optimizer.step()


def as_lists(batch: Batch, position: int) -> dict[str, list[int]]:
    ids = [position * BATCH_SIZE + row for row in range(len(batch["labels"]))]
    return {"ids": ids} | {key: value.flatten().tolist() for key, value in batch.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--steps", type=int, default=10, help="batches in the short epoch")
    parser.add_argument("--rounds", type=int, default=3, help="epochs to time on each side")
    arguments = parser.parse_args()
    if "THAW_DATA_DIR" not in os.environ:
        parser.exit(message="frozen_cache: skipped, since THAW_DATA_DIR is not set\n")

    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    folder = str(Path(hf_hub_download(MODEL, "model.safetensors")).parent)
    hf_hub_download(MODEL, "config.json")
    data = Data(Path(os.environ["THAW_DATA_DIR"]) / "banking77" / "train.csv", folder)
    batches = spread(data.shuffled(), arguments.steps)
    rows = sum(len(batch["labels"]) for batch in batches)
    usual = FrozenPeer(folder, len(data.labels), frozen_dropout=True)
    lean = FrozenPeer(folder, len(data.labels), frozen_dropout=False)

    with Worker(arguments.program) as worker:
        worker.call(
            "load",
            folder=folder,
            labels=data.labels,
            lr=LEARNING_RATE,
            frozen=", ".join(FROZEN),
            batches=[as_lists(batch, i) for i, batch in enumerate(batches)],
        )

        def first_epoch() -> float:
            worker.call("clear")
            return worker.seconds("epoch", cache=True)

        seconds = alternate(
            {
                USUAL: lambda: seconds_of(lambda: usual.epoch(batches)),
                LEAN: lambda: seconds_of(lambda: lean.epoch(batches)),
                "thaw, no cache": lambda: worker.seconds("epoch", cache=False),
                "thaw, first epoch": first_epoch,
                "thaw, later epochs": lambda: worker.seconds("epoch", cache=True),
            },
            arguments.rounds,
        )
        assert worker.call("epoch", cache=True) == rows, "a later epoch must hit on every row"
        serving = worker.call("seconds_to", stage=FROZEN[-1]) / len(batches)
        kilobytes = worker.call("bytes") / rows / 1e3
        apply = worker.seconds("idle_applies", count=IDLE_APPLIES) / IDLE_APPLIES

    table = [
        [
            name,
            milliseconds(time / len(batches)),
            *(ratio(seconds[p] / time) for p in (USUAL, LEAN)),
        ]
        for name, time in seconds.items()
    ]
    print_table([["Run", "A step", "Speed over the first", "Over the second"], *table])
    print(f"The cache holds {kilobytes:.0f} kB an example.")
    print(f"It serves a batch in {milliseconds(serving)}.")
    print(f"Freezer::apply takes {apply * 1e6:.2f} us on a step where nothing changes.\n")


if __name__ == "__main__":
    main()
