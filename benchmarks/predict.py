"""thaw-predict against transformers' pipeline at its best batch size, on the same texts.

    ./dev python benchmarks/predict.py build/dev/bin/thaw-predict classify MODEL TEXTS

MODEL is a transformers folder, and TEXTS has a text on each line. A model that thaw does not read
directly needs --export, with the folder that thaw-export made of it.

Both are timed from the first text to the last answer, with the model loaded and warm. The time from
the start of each process to its first answer is given apart.
"""

import time

START = time.perf_counter()

import argparse  # noqa: E402
import json  # noqa: E402
import subprocess  # noqa: E402
import threading  # noqa: E402
from collections.abc import Callable, Sequence  # noqa: E402
from functools import partial  # noqa: E402
from pathlib import Path  # noqa: E402
from typing import Any  # noqa: E402

import transformers  # noqa: E402
from support.driver import SETTLE_SECONDS, print_table, ratio  # noqa: E402

NEW_TOKENS = 32


class Pipeline:
    def __init__(self, task: str, model: str) -> None:
        self.task = task
        kinds: dict[str, tuple[str, dict[str, Any]]] = {
            "classify": ("text-classification", {"truncation": True}),
            "tokens": ("token-classification", {"aggregation_strategy": "first"}),
            "causal-lm": (
                "text-generation",
                {"max_new_tokens": NEW_TOKENS, "do_sample": False, "return_full_text": False},
            ),
        }
        kind, self.options = kinds[task]
        self.pipeline = transformers.pipeline(kind, model, dtype="float32", device="cpu")
        if task == "causal-lm":
            self.pipeline.tokenizer.padding_side = "left"
            self.pipeline.tokenizer.pad_token = self.pipeline.tokenizer.eos_token

    def answers(self, texts: Sequence[str], batch_size: int) -> list[Any]:
        rows = self.pipeline(list(texts), batch_size=batch_size, **self.options)
        if self.task == "tokens":
            return [[(e["entity_group"], e["start"], e["end"]) for e in row] for row in rows]
        return [
            row["label"] if self.task == "classify" else row[0]["generated_text"] for row in rows
        ]


class Program:
    """It stays open on a pipe."""

    def __init__(self, task: str, command: list[str]) -> None:
        self.task = task
        more = ["--max-new-tokens", str(NEW_TOKENS)] if task == "causal-lm" else []
        self.process = subprocess.Popen(
            [*command, "--plain-text", *more], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def answers(self, texts: Sequence[str]) -> list[Any]:
        source, sink = self.process.stdout, self.process.stdin
        assert source and sink

        def feed() -> None:
            sink.write("".join(f"{text}\n" for text in texts).encode())
            sink.flush()

        threading.Thread(target=feed).start()
        rows = [json.loads(source.readline()) for _ in texts]
        if self.task == "tokens":
            return [[(e["label"], e["start"], e["end"]) for e in row["entities"]] for row in rows]
        return [row["label" if self.task == "classify" else "continuation"] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("program")
    parser.add_argument("task", choices=["classify", "tokens", "causal-lm"])
    parser.add_argument("model")
    parser.add_argument("texts", type=Path)
    parser.add_argument("--export", help="the folder for thaw-predict, if it is not MODEL")
    parser.add_argument("--rows", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=2, help="of which the fastest counts")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 8, 16, 32, 64, 128])
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    lines = [line.strip() for line in arguments.texts.read_text("utf-8").split("\n")]
    lines = [line for line in lines if line]
    texts = lines[:: max(1, len(lines) // arguments.rows)][: arguments.rows]

    pipeline = Pipeline(arguments.task, arguments.model)
    pipeline.answers(texts[:1], 1)
    first_answer = time.perf_counter() - START

    def fastest(work: Callable[[], list[Any]], first: float) -> tuple[float, float, list[Any]]:
        rounds = []
        for _ in range(arguments.rounds):
            start = time.perf_counter()
            answers = work()
            rounds.append((time.perf_counter() - start, first, answers))
        return min(rounds)

    results = {
        f"pipeline, {size} at a time": fastest(partial(pipeline.answers, texts, size), first_answer)
        for size in arguments.batch_sizes
    }
    best, _, expected = min(results.values())

    for flags in ([], ["--bf16"]):
        time.sleep(SETTLE_SECONDS)
        start = time.perf_counter()
        command = [arguments.program, "--model", arguments.export or arguments.model, *flags]
        program = Program(arguments.task, command)
        program.answers(texts[:1])
        name = " ".join(["thaw-predict", *flags])
        results[name] = fastest(partial(program.answers, texts), time.perf_counter() - start)
        program.process.communicate()

    rows = [[arguments.task, "rows a second", "against the best", "same answers", "first answer"]]
    for name, (seconds, first, answers) in results.items():
        same = sum(a == b for a, b in zip(answers, expected, strict=True))
        speed = f"{len(texts) / seconds:.1f}"
        rows.append([name, speed, ratio(best / seconds), f"{same}/{len(texts)}", f"{first:.1f} s"])
    print_table(rows)


if __name__ == "__main__":
    main()
