"""Whole training steps of exported models, beside transformers with fused AdamW.

Each contender is a process of its own, so that its peak memory is its own too. Needs the models on
the Hugging Face Hub or in its cache, and banking77/train.csv under $THAW_DATA_DIR.
"""

import argparse
import contextlib
import csv
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file, save_file
from support.driver import SETTLE_SECONDS, Worker, milliseconds, print_table, ratio, seconds_of
from transformers.trainer_pt_utils import get_length_grouped_indices

EXPORTER = Path(__file__).absolute().parent.parent / "apps" / "export" / "thaw_export.py"
LEARNING_RATE = 5e-5
CLASSES = 77

Batch = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Case:
    source: str
    task: str
    rows: int


CASES = {
    "MiniLM": Case("sentence-transformers/all-MiniLM-L6-v2", "classify", 32),
    "DistilBERT": Case("distilbert/distilbert-base-uncased", "classify", 32),
    "distilgpt2": Case("distilbert/distilgpt2", "causal-lm", 16),
    "SmolLM2-135M": Case("HuggingFaceTB/SmolLM2-135M", "causal-lm", 16),
    "ViT-base": Case("google/vit-base-patch16-224", "classify-images", 2),
    "ResNet-50": Case("microsoft/resnet-50", "classify-images", 8),
}


def serve_as_peer() -> None:
    """Answer as exported.cpp does."""
    state: dict[str, Any] = {}

    def load(
        source: str,
        task: str,
        compiled: bool,
        lora: dict[str, Any] | None = None,
        device: str = "cpu",
        dtype: str = "float32",
    ) -> None:
        state.update(device=torch.device(device), autocasts=dtype == "bfloat16")
        if task == "causal-lm":
            model = transformers.AutoModelForCausalLM.from_pretrained(
                source, dtype=torch.float32, use_cache=False
            )
        else:
            kind = "Sequence" if task == "classify" else "Image"
            model = getattr(transformers, f"AutoModelFor{kind}Classification").from_pretrained(
                source, num_labels=CLASSES, ignore_mismatched_sizes=True
            )
        if lora:
            kind = "CAUSAL_LM" if task == "causal-lm" else "SEQ_CLS"
            model = peft.get_peft_model(model, peft.LoraConfig(task_type=kind, **lora))
        model.to(device)
        trained = [parameter for parameter in model.train().parameters() if parameter.requires_grad]
        state["optimizer"] = torch.optim.AdamW(trained, LEARNING_RATE, fused=True)
        state["model"] = (
            torch.compile(model, dynamic=task != "classify-images") if compiled else model
        )

    def step(file: str) -> float:
        batch, device = load_file(file), state["device"]

        def train() -> None:
            state["optimizer"].zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=state["autocasts"]):
                loss = state["model"](**{k: v.to(device) for k, v in batch.items()}).loss
            loss.backward()
            state["optimizer"].step()
            if device.type != "cpu":
                torch.accelerator.synchronize(device)

        return seconds_of(train)

    def peak() -> int:
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])

    commands: dict[str, Any] = {"load": load, "step": step, "peak": peak}
    for request in map(json.loads, sys.stdin):
        result = commands[request["command"]](**request["arguments"])
        print(json.dumps({"result": result}), flush=True)


def spread(batches: list[Batch], count: int) -> list[Batch]:
    """`count` batches at even ranks of size, so that they stand for all."""
    ranked = sorted(batches, key=lambda b: (b["input_ids"].numel(), int(b["attention_mask"].sum())))
    return [ranked[int((i + 0.5) * len(ranked) / count)] for i in range(count)]


def make_batches(case: Case, count: int) -> dict[str, list[Batch]]:
    """Shuffled ones, and for text also ones that are grouped by length as by transformers."""
    if case.task == "classify-images":
        pixels, labels = torch.randn(case.rows, 3, 224, 224), torch.randint(CLASSES, (case.rows,))
        return {"shuffled": [{"pixel_values": pixels, "labels": labels}] * count}

    with (Path(os.environ["THAW_DATA_DIR"]) / "banking77" / "train.csv").open(newline="") as stream:
        rows = list(csv.DictReader(stream))
    names = sorted({row["category"] for row in rows})
    tokenizer = transformers.AutoTokenizer.from_pretrained(case.source)
    texts = [torch.tensor(ids) for ids in tokenizer([row["text"] for row in rows]).input_ids]

    def batch(chosen: list[int]) -> Batch:
        ids = torch.nn.utils.rnn.pad_sequence([texts[i] for i in chosen], True, padding_value=-100)
        classes = torch.tensor([names.index(rows[i]["category"]) for i in chosen])
        labels = classes if case.task == "classify" else ids
        return {
            "input_ids": ids.clamp_min(0),
            "attention_mask": (ids >= 0).long(),
            "labels": labels,
        }

    orders = {
        "shuffled": torch.randperm(len(texts)).tolist(),
        "grouped": get_length_grouped_indices(list(map(len, texts)), case.rows),
    }
    return {
        name: spread(
            [batch(order[i : i + case.rows]) for i in range(0, len(order), case.rows)], count
        )
        for name, order in orders.items()
    }


def measure(name: str, arguments: argparse.Namespace, folder: Path) -> list[str]:
    case = CASES[name]
    export = folder / name
    if not export.exists():
        labels = [] if case.task == "causal-lm" else ["--labels", str(CLASSES)]
        command = [case.source, "--task", case.task, "--out", str(export), *labels]
        subprocess.run([sys.executable, EXPORTER, *command], check=True)
    torch.manual_seed(0)
    files: dict[str, list[str]] = defaultdict(list)
    for order, batches in make_batches(case, arguments.steps).items():
        for index, batch in enumerate(batches):
            files[order].append(str(folder / f"{order}-{index}.safetensors"))
            save_file(batch, files[order][-1])

    with contextlib.ExitStack() as stack:

        def start(*command: str, **settings: object) -> Worker:
            worker = stack.enter_context(Worker(*command))
            worker.call("load", device=arguments.device, dtype=arguments.dtype, **settings)
            return worker

        peer = (sys.executable, __file__, "--peer")
        mask = "attention_mask" if "grouped" in files else ""
        ours = start(
            arguments.program,
            kind="exported",
            folder=str(export),
            padding_mask=mask,
            lr=LEARNING_RATE,
        )
        theirs = start(*peer, source=case.source, task=case.task, compiled=False)
        turns = {"thaw": (ours, "shuffled"), "transformers": (theirs, "shuffled")}
        if "grouped" in files:
            turns["grouped"] = (theirs, "grouped")
        if name in arguments.compile:
            turns["compiled"] = (
                start(*peer, source=case.source, task=case.task, compiled=True),
                "shuffled",
            )
        if name == "MiniLM":
            source = str(Path(hf_hub_download(case.source, "model.safetensors")).parent)
            labels = [str(label) for label in range(CLASSES)]
            own = start(
                arguments.program,
                kind="own encoder",
                folder=source,
                labels=labels,
                lr=LEARNING_RATE,
            )
            turns["own"] = (own, "shuffled")

        seconds: dict[str, float] = defaultdict(float)
        for turn, index in enumerate([0, -1, *range(arguments.steps)]):  # Two warm up.
            for contender, (worker, order) in turns.items():
                time.sleep(SETTLE_SECONDS)
                spent = worker.call("step", file=files[order][index])
                seconds[contender] += spent / arguments.steps if turn >= 2 else 0
        peaks = ", ".join(f"{worker.call('peak') / 1e6:.2f} GB" for worker in (ours, theirs))
        middle = files["shuffled"][arguments.steps // 2]
        products = ours.call("profile", file=middle, prints=arguments.profile)

    if "own" in seconds:
        share = ratio(seconds["thaw"] / seconds["own"])
        print(f"Exported, MiniLM takes {share} the time of thaw's encoder.")
    return [
        f"{name}, {case.rows} rows",
        milliseconds(seconds["thaw"]),
        milliseconds(seconds["transformers"]),
        *(
            ratio(seconds[peer] / seconds["thaw"]) if peer in seconds else ""
            for peer in ("transformers", "grouped", "compiled")
        ),
        # Both are of the host.
        *((peaks, f"{products:.0%}") if arguments.device == "cpu" else ("", "")),
    ]


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if sys.argv[1:] == ["--peer"]:
        serve_as_peer()
        return
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument(
        "--compile",
        nargs="*",
        choices=CASES,
        default=list(CASES),
        help="the models to also run under torch.compile, which takes minutes for each",
    )
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--device", default="cpu", help="each batch starts on the host")
    parser.add_argument(
        "--dtype", choices=["float32", "bfloat16"], default="float32", help="of autocast"
    )
    parser.add_argument("--keep", type=Path, help="a folder that keeps the exports for another run")
    parser.add_argument("--profile", action="store_true", help="list thaw's operators")
    arguments = parser.parse_args()
    if "THAW_DATA_DIR" not in os.environ:
        parser.exit(message="exported: skipped, since THAW_DATA_DIR is not set\n")

    # torch.compile cannot precompile its header with the Clang that ./dev names.
    os.environ["CXX"] = shutil.which("x86_64-conda-linux-gnu-g++") or "g++"
    with tempfile.TemporaryDirectory() as temporary:
        rows = [
            measure(name, arguments, arguments.keep or Path(temporary)) for name in arguments.models
        ]
    header = ["Model", "thaw", "transformers", "Speed-up", "Over grouped", "Over torch.compile"]
    print_table([[*header, "Peak memory: thaw, transformers", "Products' share"], *rows])


if __name__ == "__main__":
    main()
