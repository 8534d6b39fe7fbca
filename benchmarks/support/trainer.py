"""A text classifier from transformers' Trainer, as the peer of a whole run of thaw-finetune.

It has what makes Trainer quickest to a good model: batches grouped by length, fused AdamW, a head
that learns 25 times as fast as the encoder, and no checkpoints. It takes as many steps of as many
examples as thaw-finetune does by default, but spends no time on validation.
"""

import argparse
import csv
import json
import random
from pathlib import Path
from typing import Any

import torch
import transformers

LEARNING_RATE = 2e-4
HEAD_LEARNING_RATE = 5e-3


def read(file: Path, text: str, label: str) -> list[tuple[str, str]]:
    with file.open(encoding="utf-8", newline="") as stream:
        if file.suffix == ".tsv":
            rows = csv.DictReader(stream, delimiter="\t", quoting=csv.QUOTE_NONE)
        else:
            rows = csv.DictReader(stream)
        return [(row[text], row[label]) for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("columns", nargs=2, help="of the text and of the label")
    for flag in ("--model", "--train", "--test", "--out"):
        parser.add_argument(flag, type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    transformers.set_seed(arguments.seed)
    train, test = (read(file, *arguments.columns) for file in (arguments.train, arguments.test))
    labels = sorted({label for _, label in train})
    train = random.sample(train, len(train) - min(round(len(train) / 10), 500))
    test.sort(key=lambda row: len(row[0]))
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)

    def encode(rows: list[tuple[str, str]]) -> list[dict[str, Any]]:
        texts = tokenizer([text for text, _ in rows], truncation=True, max_length=128).input_ids
        return [
            {"input_ids": ids, "label": labels.index(label)}
            for ids, (_, label) in zip(texts, rows, strict=True)
        ]

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        arguments.model, num_labels=len(labels)
    )
    groups = [
        {"params": model.base_model.parameters(), "lr": LEARNING_RATE},
        {"params": model.classifier.parameters(), "lr": HEAD_LEARNING_RATE},
    ]
    trainer = transformers.Trainer(
        model,
        transformers.TrainingArguments(
            str(arguments.out),
            num_train_epochs=3,
            per_device_train_batch_size=32,
            per_device_eval_batch_size=32,
            train_sampling_strategy="group_by_length",
            warmup_steps=1 / 30,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            seed=arguments.seed,
        ),
        train_dataset=encode(train),
        processing_class=tokenizer,
        optimizers=(torch.optim.AdamW(groups, fused=True), None),
    )
    seconds = trainer.train().metrics["train_runtime"]
    answers = trainer.predict(encode(test))
    accuracy = float((answers.predictions.argmax(1) == answers.label_ids).mean())
    trainer.save_model()
    metrics = {"test_accuracy": accuracy, "train_seconds": seconds}
    (arguments.out / "metrics.json").write_text(json.dumps(metrics), encoding="utf-8")


if __name__ == "__main__":
    main()
