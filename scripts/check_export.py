"""Check that transformers loads what thaw-finetune exported and measures the same on it.

Usage: ./dev python scripts/check_export.py DIR TEST_FILE [--text-column A --label-column B]

The test file is a UTF-8 CSV or TSV with its header on the first line.
"""

import argparse
import csv
import json
import sys
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

BATCH_SIZE = 64
BINS = 15


def read_examples(file: Path, text: str, label: str) -> list[tuple[str, str]]:
    with file.open(encoding="utf-8-sig", newline="") as stream:
        rows = csv.DictReader(stream, delimiter="\t" if file.suffix == ".tsv" else ",")
        if not {text, label} <= set(rows.fieldnames or ()):
            sys.exit(f"{file}: choose --text-column and --label-column from {rows.fieldnames}")
        return [(row[text].strip(), row[label].strip()) for row in rows]


def calibration_error(confidence: torch.Tensor, hits: torch.Tensor) -> float:
    bins = ((confidence * BINS).ceil().long() - 1).clamp(0, BINS - 1)
    gaps = torch.zeros(BINS, dtype=torch.float64).index_add(0, bins, confidence - hits)
    return float(gaps.abs().sum()) / len(hits)


def measure(folder: Path, examples: list[tuple[str, str]]) -> dict[str, float]:
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model, report = AutoModelForSequenceClassification.from_pretrained(
        folder, output_loading_info=True
    )
    if any(report.values()):
        sys.exit(f"{folder}: the weights do not fit the model: {report}")

    examples = sorted(examples, key=lambda example: len(example[0]))
    logits = []
    with torch.inference_mode():
        for start in range(0, len(examples), BATCH_SIZE):
            texts = [text for text, _ in examples[start : start + BATCH_SIZE]]
            batch = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
            logits.append(model(**batch).logits)
    confidence, answers = torch.cat(logits).double().softmax(dim=1).max(dim=1)
    labels = torch.tensor([model.config.label2id[label] for _, label in examples])
    hits = (answers == labels).double()
    return {"test_accuracy": float(hits.mean()), "ece_after": calibration_error(confidence, hits)}


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, help="the folder that --out named")
    parser.add_argument("test_file", type=Path)
    parser.add_argument("--text-column", default="text")
    parser.add_argument("--label-column", default="label")
    arguments = parser.parse_args()

    examples = read_examples(arguments.test_file, arguments.text_column, arguments.label_column)
    reported = json.loads((arguments.run / "metrics.json").read_text(encoding="utf-8"))
    measured = measure(arguments.run / "model", examples)
    for name, value in measured.items():
        print(f"{name}: {value:.5f} in transformers, {reported[name]:.5f} in metrics.json")
    tolerances = {"test_accuracy": 1e-9, "ece_after": 1e-3}
    return int(any(abs(measured[name] - reported[name]) > tolerances[name] for name in measured))


if __name__ == "__main__":
    sys.exit(main())
