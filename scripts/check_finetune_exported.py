"""Take tiny random models from transformers through thaw-export and thaw-finetune, and back.

Usage: ./dev python scripts/check_finetune_exported.py BIN_FOLDER SCRATCH_FOLDER [MPIEXEC...]
"""

import json
import os
import re
import runpy
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import check_export
import torch
import transformers
from safetensors.torch import load_file

BIN, WORK = Path(sys.argv[1]), Path(sys.argv[2])
MPIEXEC = sys.argv[3:]
DEMO = Path(__file__).parent.parent / "apps/finetune/demo"
LONGEST = 24
AWKWARD = [
    "Café  ÜBER 東京",
    "a <mask> b [MASK] </s> [SEP] <unk> <UNK> [UNK] <pad>",
    "\u200b",
    "x" * 101,
]


def require(condition: object, what: str) -> None:
    if not condition:
        sys.exit(f"not true: {what}")
    print(f"ok: {what}")


def make_model(kind: str, folder: Path) -> None:
    """Its tokenizer has no limit of its own, and it takes LONGEST tokens."""
    words = (DEMO / "small-bert/vocab.txt").read_text("utf-8").splitlines()
    if kind == "mpnet":
        words = ["<s>", "<pad>", "</s>", "<unk>", *words, "<mask>"]
    tokenizer = transformers.MPNetTokenizer if kind == "mpnet" else transformers.DistilBertTokenizer
    tokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {
        "distilbert": {"hidden_dim": 64, "max_position_embeddings": LONGEST},
        "mpnet": {"intermediate_size": 64, "max_position_embeddings": LONGEST + 2},
    }
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(words),
        hidden_size=32,
        num_hidden_layers=3,
        num_attention_heads=2,
        initializer_range=0.1,
        **sizes[kind],
    )
    torch.manual_seed(1)
    transformers.AutoModel.from_config(config).save_pretrained(folder)


def export(source: Path, out: Path) -> Path:
    """In this process, which has already imported what the exporter needs."""
    exporter = runpy.run_path(str(BIN / "thaw-export"))
    exporter["export"](str(source), "classify", out, labels=None, token_types=None)
    return out


def command(model: Path, out: str, *flags: str | Path) -> list[str | Path]:
    data: list[str | Path] = ["--train", DEMO / "train.csv", "--test", DEMO / "test.csv"]
    return [BIN / "thaw-finetune", "--model", model, "--out", WORK / out, *data, *flags]


def train(model: Path, out: str, *flags: str | Path, launcher: Sequence[str] = ()) -> str:
    return subprocess.check_output([*launcher, *command(model, out, *flags)], text=True)


def refusal(model: Path, *flags: str) -> str:
    result = subprocess.run(command(model, "refused", *flags), capture_output=True, text=True)
    return result.stderr if result.returncode == 1 and not (WORK / "refused").exists() else ""


def read_json(file: Path) -> Any:
    return json.loads(file.read_text("utf-8"))


def edited(folder: Path, file: str, **changes: Any) -> Path:
    copy = WORK / "edited"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy)
    (copy / file).write_text(json.dumps(read_json(copy / file) | changes), "utf-8")
    return copy


def weights(run: str) -> dict[str, torch.Tensor]:
    return dict(load_file(WORK / run / "model/model.safetensors"))


def distance(first: str, second: str) -> float:
    """Nothing depends on a key's bias, so Adam moves it by the rounding errors of its gradient."""
    a, b = weights(first), weights(second)
    names = [name for name in a if not name.endswith(("k.bias", "k_lin.bias"))]
    return max(float((a[name] - b[name]).abs().max()) for name in names)


def check_ids(source: Path, *folders: Path) -> None:
    texts = [text for text, _ in check_export.read_examples(DEMO / "test.csv", "text", "label")]
    texts += AWKWARD

    def python_ids(folder: Path) -> Any:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        return {"single": tokenizer(texts).input_ids, "pair": tokenizer(texts, texts).input_ids}

    expected = python_ids(source)
    for folder in (source, *folders):
        ours = subprocess.check_output(
            [BIN / "export_ids", folder], input=json.dumps(texts), text=True
        )
        require(
            json.loads(ours) == python_ids(folder) == expected,
            f"the ids of {folder.relative_to(WORK)}",
        )


def check_result(run: str, graph: Path) -> None:
    examples = check_export.read_examples(DEMO / "test.csv", "text", "label")
    texts, labels = [text for text, _ in examples], [label for _, label in examples]
    folder = WORK / run / "model"
    logits = check_export.transformers_logits(folder, texts)
    require(check_export.has_reported_metrics(WORK / run, logits, labels), f"the metrics of {run}")
    program = [BIN / "export_logits", folder, graph]
    require(check_export.has_thaws_logits(program, texts, logits), f"the logits of {run}")


def check_training(kind: str, source: Path, graph: Path) -> None:
    train(graph, kind, "--epochs", "20")
    check_result(kind, graph)
    check_ids(source, graph, WORK / kind / "model")
    limit = read_json(WORK / kind / "model/tokenizer_config.json")["model_max_length"]
    require(limit == LONGEST, "--max-length is cut to what the model takes")
    metrics, parts = read_json(WORK / kind / "metrics.json"), read_json(graph / "thaw-export.json")
    require(metrics["temperature"] != 1, "a temperature was folded into the head")
    require(len(metrics["thaws"]) == len(metrics["layers"]) == 4, "four parts thaw and are probed")
    last = json.dumps(metrics["thaws"][-1])
    require(all(part in last for part in parts["below_layers"]), "the lowest thaw together")


def check_cache_and_resume(kind: str, source: Path, graph: Path) -> None:
    parts = read_json(graph / "thaw-export.json")
    frozen = [*parts["below_layers"], *parts["layers"][:2]]
    flags = ["--epochs", "10", "--batch-size", "8", "--freeze", ", ".join(frozen)]
    said = train(graph, f"{kind}-whole", *flags)
    use = re.search(r"the cache served ([\d,]+) of ([\d,]+) rows", said)
    hits, rows = (int(count.replace(",", "")) for count in use.groups()) if use else (0, 1)
    require(hits > 0.85 * rows, "the cache serves nine epochs of ten")
    before = load_file(source / "model.safetensors")
    same = {
        name
        for name, value in weights(f"{kind}-whole").items()
        if torch.equal(value, before.get(name.removeprefix(f"{kind}."), torch.empty(0)))
    }
    prefixes = tuple(f"{part}." for part in frozen)
    require(same == {n for n in weights(kind) if n.startswith(prefixes)}, "--freeze, and no more")

    stopped = command(graph, f"{kind}-resumed", *flags)
    with subprocess.Popen(stopped, stdout=subprocess.PIPE, text=True) as process:
        validations = (line for line in process.stdout or () if "validation loss" in line)
        next(validations), next(validations)
        process.send_signal(signal.SIGINT)
        process.communicate()
    require(process.returncode == 128 + signal.SIGINT, "Ctrl-C stops the run")
    train(graph, f"{kind}-resumed", *flags, "--resume")
    files = [WORK / f"{kind}-{run}/model/model.safetensors" for run in ("whole", "resumed")]
    require(files[0].read_bytes() == files[1].read_bytes(), "the resumed run has the same bytes")


def check_trained_head() -> Path:
    """Also leaves an export without dropout, on which all ways to train must agree."""
    trained = WORK / "mpnet/model"
    calm = edited(trained, "config.json", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    graph = export(calm, WORK / "trained-export")
    head = "classifier.out_proj.weight"
    flags = ["--max-steps", "1", "--validation-share", "0", "--freeze", "classifier"]
    train(graph, "kept", *flags)
    require(torch.equal(weights("kept")[head], weights("mpnet")[head]), "a trained head is kept")

    names = read_json(graph / "config.json")["id2label"]
    turned = dict(zip(names, reversed(names.values()), strict=True))
    train(edited(graph, "config.json", id2label=turned), "turned", *flags)
    require(torch.equal(weights("turned")[head], weights("mpnet")[head].flip(0)), "by its labels")
    other = edited(graph, "config.json", id2label=names | {"0": "another"})
    require("head starts at zero" in refusal(other, *flags), "but not for other labels")
    return graph


def check_ways_agree(graph: Path) -> None:
    frozen = "mpnet.embeddings, **.relative_attention_bias, **.layer.0"
    # Seed 0 gives one weight a first gradient of about Adam's epsilon, where rounding decides.
    flags = ["--epochs", "3", "--freeze", frozen, "--seed", "1"]
    require("keeping the outputs" in train(graph, "cached", *flags), "the cache is on")
    train(graph, "uncached", *flags, "--cache-mb", "0")
    require(distance("cached", "uncached") < 1e-4, "the cache changes only the rounding")
    said = train(graph, "bias", "--epochs", "3", "--freeze", "mpnet.embeddings, **.layer.0")
    require("keeping the outputs" not in said, "no cache for layers whose shared bias trains")
    if MPIEXEC:
        train(graph, "ranks", *flags, launcher=[*MPIEXEC, "-n", "2"])
        require(distance("cached", "ranks") < 1e-4, "two ranks give what one does")
    train(graph, "bf16", *flags, "--bf16")
    require(distance("cached", "bf16") > 1e-4, "--bf16 computes otherwise")
    check_result("bf16", graph)


def check_new_weights_and_schedule(graph: Path) -> None:
    name = "distilbert.transformer.layer.0.ffn.lin1.weight"
    new = [*read_json(graph / "thaw-export.json")["new_weights"], name]
    train(edited(graph, "thaw-export.json", new_weights=new), "new", "--max-steps", "3")
    schedule = WORK / "schedule.json"
    schedule.write_text('{"rules": [{"select": "distilbert", "unfreeze_at": "never"}]}', "utf-8")
    train(graph, "scheduled", "--max-steps", "3", "--schedule", schedule)
    a, b = weights("new"), weights("scheduled")
    moved = [n for n in a if ".layer.0." in n and not torch.equal(a[n], b[n])]
    require(moved == [name], "a new weight trains while its layer is frozen")


def check_refusals(graph: Path) -> None:
    for file, changes, cause in (
        ("thaw-export.json", {"task": "tokens"}, 'exported for the task "tokens"'),
        ("thaw-export.json", {"version": 2}, "is of version 2"),
        ("thaw-export.json", {"head": None}, 'no usable "head"'),
        ("tokenizer.json", {"model": {"type": "Rot13"}}, '"Rot13", which is not supported'),
    ):
        require(cause in refusal(edited(graph, file, **changes)), f"refused: {cause}")
    require("--from-scratch" in refusal(graph, "--from-scratch"), "refused: --from-scratch")


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.rmtree(WORK, ignore_errors=True)
    sources = {"distilbert": WORK / "distilbert-source", "mpnet": WORK / "a user's $model"}
    for kind, source in sources.items():
        make_model(kind, source)

    # One is exported by the command that the trainer's refusal prints, beside the other.
    path = os.pathsep.join([str(BIN), str(Path(sys.executable).parent), os.environ["PATH"]])
    printed = refusal(sources["mpnet"]).splitlines()[-1]
    with subprocess.Popen(printed, shell=True, env=os.environ | {"PATH": path}) as shell:
        graphs = {"distilbert": export(sources["distilbert"], WORK / "distilbert-export")}
    require(shell.returncode == 0, f"this runs: {printed.strip()}")
    graphs["mpnet"] = WORK / "exported-model"

    for kind, source in sources.items():
        check_training(kind, source, graphs[kind])
        check_cache_and_resume(kind, source, graphs[kind])
    check_ways_agree(check_trained_head())
    check_new_weights_and_schedule(graphs["distilbert"])
    check_refusals(graphs["distilbert"])


if __name__ == "__main__":
    main()
