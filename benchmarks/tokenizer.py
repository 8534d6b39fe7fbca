"""The tokenizers beside Hugging Face's, on one thread, and their time on one long line.

Needs scripts/fetch_test_models.sh. The texts are the longest cell of each row of the tables under
THAW_DATA_DIR, or without it the lines of thaw's documents.
"""

import csv
import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

from huggingface_hub import hf_hub_download
from support.driver import Worker, alternate, milliseconds, print_table, ratio, seconds_of
from tokenizers import Tokenizer

MODELS = [
    "google-bert/bert-base-uncased",
    "google-bert/bert-base-cased",
    "google-bert/bert-base-multilingual-cased",
    "FacebookAI/xlm-roberta-base",
]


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
    return texts


def folder_of(model: str) -> Path:
    return Path(hf_hub_download(model, "tokenizer.json", local_files_only=True)).parent


def compare(worker: Worker, model: str, texts: list[str]) -> list[str]:
    worker.call("load", folder=str(folder_of(model)))
    peer = Tokenizer.from_file(str(folder_of(model) / "tokenizer.json"))
    # The peer's fastest call: one batch, no offsets, and the ids stay on the Rust side.
    encode = partial(peer.encode_batch_fast, texts)
    worker.call("texts", texts=texts)
    times = alternate(
        {"thaw": partial(worker.seconds, "encode"), "peer": partial(seconds_of, encode)}, rounds=3
    )
    different = sum(a != b.ids for a, b in zip(worker.call("ids"), encode(), strict=True))
    speedup = ratio(times["peer"] / times["thaw"])
    return [model, *map(milliseconds, times.values()), speedup, str(different)]


def scaling(worker: Worker, line: Callable[[int], str]) -> list[str]:
    seconds = []
    for size in (10**6, 10**7):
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
    lines = {"prose": " ".join(texts[:2000]), "one word": "a", "100-letter words": "xq" * 50 + " "}
    with Worker(sys.argv[1]) as worker:
        rows = [compare(worker, model, texts) for model in MODELS]
        print_table([["model", "thaw", "tokenizers", "speed-up", "texts that differ"], *rows])
        rows = []
        for model in (MODELS[0], MODELS[-1]):
            worker.call("load", folder=str(folder_of(model)))
            for name, text in lines.items():
                rows.append([model, name, *scaling(worker, partial(repeat, text))])
        print_table([["model", "line", "1 MB", "10 MB", "ratio"], *rows])


if __name__ == "__main__":
    main()
