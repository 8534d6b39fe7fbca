"""The tokenizers beside Hugging Face's, on one thread, and their time on one long line.

Needs scripts/fetch_test_models.sh. The texts are the longest cell of each row of the tables under
THAW_DATA_DIR and the paragraphs of its other files, or else the lines of thaw's documents. It also
counts the texts whose ids differ, there and in generated Unicode, and checks that transformers
finds thaw's ids in the folder that thaw saves.
"""

import csv
import os
import random
import sys
import tempfile
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download
from support.driver import Worker, alternate, milliseconds, print_table, ratio, seconds_of
from tokenizers import Tokenizer
from transformers import AutoTokenizer

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
    "google-t5/t5-small",
    "distilbert/distilgpt2",
    "FacebookAI/roberta-base",
    "answerdotai/ModernBERT-base",
    "HuggingFaceTB/SmolLM2-135M",
]
LONG_LINE_MODELS = [MODELS[0], MODELS[2], MODELS[4]]


def read_texts() -> list[str]:
    if not os.environ.get("THAW_DATA_DIR"):
        pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
        return [line for page in pages for line in page.read_text("utf-8").splitlines() if line] * 8
    texts = []
    for path in sorted(Path(os.environ["THAW_DATA_DIR"]).glob("*/*.[ct]sv")):
        with path.open(encoding="utf-8", newline="") as file:
            tabs = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
            rows = csv.reader(file) if path.suffix == ".csv" else tabs
            texts += [max(row, key=len) for row in rows if row]
    for pattern in ("*/*.txt", "*/*.conll"):
        for path in sorted(Path(os.environ["THAW_DATA_DIR"]).glob(pattern)):
            texts += path.read_text("utf-8").split("\n\n")
    return texts


def generate_texts() -> list[str]:
    """Every assigned character once, shuffled among spaces, letters and marks."""
    generator = random.Random(0)
    unused = ("Cn", "Co", "Cs")
    characters = [c for c in map(chr, range(0x110000)) if unicodedata.category(c) not in unused]
    marks = [character for character in characters if unicodedata.combining(character)]
    characters += generator.choices("  \n'sae1.", k=50_000) + generator.choices(marks, k=20_000)
    generator.shuffle(characters)
    return ["".join(characters[at : at + 20]) for at in range(0, len(characters), 20)]


def folder_of(model: str) -> Path:
    return Path(hf_hub_download(model, "tokenizer.json", local_files_only=True)).parent


def count_different(ours: list[list[int]], theirs: list[list[int]]) -> str:
    return str(sum(a != b for a, b in zip(ours, theirs, strict=True)))


def compare(worker: Worker, model: str, texts: list[str], generated: list[str]) -> list[str]:
    worker.call("load", folder=str(folder_of(model)))
    peer = Tokenizer.from_file(str(folder_of(model) / "tokenizer.json"))
    # The peer's fastest call: one batch, no offsets, and the ids stay on the Rust side.
    encode = partial(peer.encode_batch_fast, texts)
    worker.call("texts", texts=texts)
    times = alternate(
        {"thaw": partial(worker.seconds, "encode"), "peer": partial(seconds_of, encode)}, rounds=3
    )
    row = [model, *map(milliseconds, times.values()), ratio(times["peer"] / times["thaw"])]
    row.append(count_different(worker.call("ids"), [each.ids for each in encode()]))

    worker.call("texts", texts=generated)
    worker.call("encode")
    ids = worker.call("ids")
    row.append(count_different(ids, [each.ids for each in peer.encode_batch_fast(generated)]))
    with tempfile.TemporaryDirectory() as folder:
        worker.call("save", folder=folder)
        saved = AutoTokenizer.from_pretrained(folder)
    return [*row, count_different(ids, saved(generated).input_ids)]


def scaling(worker: Worker, line: Callable[[int], str]) -> list[str]:
    seconds = []
    for size in (10**6, 4 * 10**6):
        worker.call("texts", texts=[line(size)])
        seconds.append(min(worker.seconds("encode") for _ in range(2)))
    return [*map(milliseconds, seconds), ratio(seconds[1] / seconds[0])]


def repeat(text: str, size: int) -> str:
    unit = text.encode()
    return (unit * (size // len(unit) + 1))[:size].decode(errors="ignore")


def main() -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    texts = read_texts()
    print(f"{len(texts):,} texts, {sum(len(text.encode()) for text in texts):,} bytes\n")
    generated = generate_texts()
    print(f"{len(generated):,} generated texts\n")
    prose = " ".join(texts[:2000])
    lines = {
        "prose": prose,
        "its letters alone": "".join(filter(str.isalpha, prose)),
        "one letter": "a",
        "100-letter words": "xq" * 50 + " ",
    }
    with Worker(sys.argv[1]) as worker:
        rows = [compare(worker, model, texts, generated) for model in MODELS]
        differences = ["texts that differ", "generated ones", "those in transformers"]
        print_table([["model", "thaw", "tokenizers", "speed-up", *differences], *rows])
        rows = []
        for model in LONG_LINE_MODELS:
            worker.call("load", folder=str(folder_of(model)))
            for name, text in lines.items():
                rows.append([model, name, *scaling(worker, partial(repeat, text))])
        print_table([["model", "line", "1 MB", "4 MB", "ratio"], *rows])


if __name__ == "__main__":
    main()
