"""Train tiny models on every task, and check each result with transformers, PEFT and thaw-predict.

Usage: ./dev python scripts/check_tasks.py BIN_FOLDER SCRATCH_FOLDER

transformers must find the metrics of metrics.json in a run's model/, and PEFT in its adapter/.
thaw-predict must give their answers.
"""

import json
import random
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from transformers_tasks import AUTO_CLASSES, Example, Task, load_trained

BIN, WORK = Path(sys.argv[1]), Path(sys.argv[2])
MODELS = Path(__file__).parent.parent / "tests/fixtures/models"
KINDS = {"animal": ["cat", "dog", "fox"], "colour": ["red", "blue"], "wet": ["river", "snow"]}
FILLERS = ["the", "a", "is", "was", "in", "and", "good", "old", "unbelievable", "Café"]
# Shorter than the longest texts, which are then cut, and sentences, which are tagged in parts.
MAX_LENGTH = 20
NEW_TOKENS = 6
TOLERANCE = 1e-4
# A model that has learnt nothing would agree with anything. The best constant answer has an
# accuracy of about 0.4 and an F1 of at most 0.67. A random language model's loss is about 5.8.
LEARNT = {"test_accuracy": 0.5, "test_spearman": 0.3, "test_f1": 0.7, "test_loss": 5.0}


def require(condition: object, what: str) -> None:
    if not condition:
        sys.exit(f"not true: {what}")
    print(f"ok: {what}")


def make_example(task: str, draw: random.Random) -> Example:
    kinds = draw.sample(list(KINDS), draw.randint(1, 2))
    tagged = [(draw.choice(KINDS[kind]), f"B-{kind}") for kind in kinds]
    tagged += [(word, "O") for word in draw.choices(FILLERS, k=draw.randint(1, 9))]
    draw.shuffle(tagged)
    words, tags = [word for word, _ in tagged], [tag for _, tag in tagged]
    text = " ".join(words)
    if task == "classify":  # Only a model that reads the second text can tell.
        kind = draw.choice(list(KINDS))
        return Example(text, kind, f"{draw.choice(KINDS[kind])} {draw.choice(FILLERS)}")
    if task == "regress":  # Far from the scale that the model trains on.
        return Example(text, 1000 + 50 * ("animal" in kinds) + draw.uniform(-5, 5))
    if task == "tokens":
        return Example([*words, "new", "bank"], [*tags, "B-place", "I-place"])
    return Example(text, kinds if task == "multi-label" else None)


def write_data(task: str, split: str, count: int) -> tuple[Path, list[Example]]:
    draw = random.Random(split)
    examples = [make_example(task, draw) for _ in range(count)]
    if task == "causal-lm":
        file, text = WORK / f"{split}.txt", "\n".join(example.text for example in examples)
        file.write_text(text, "utf-8")
        return file, [Example(text)]
    keys = ("tokens", "tags", "pair") if task == "tokens" else ("text", "label", "pair")
    records = [zip(keys, (e.text, e.label, e.pair), strict=True) for e in examples]
    lines = [json.dumps({k: v for k, v in record if v is not None}) for record in records]
    file = WORK / f"{task}-{split}.jsonl"
    file.write_text("\n".join(lines) + "\n", "utf-8")
    return file, examples


def export(kind: str, tokenizer_of: str, task: str, **sizes: Any) -> Path:
    """A random model that the encoder lacks, exported in this process."""
    source, out = WORK / f"{kind}-source", WORK / f"{kind}-for-{task}"
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS / tokenizer_of)
    if kind == "gpt2":  # The same pieces, with nothing put around a text and no pad token.
        model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
        merges = [tuple(pair) for pair in model["merges"]]
        specials = dict.fromkeys(["bos_token", "eos_token", "unk_token"], "</s>")
        tokenizer = transformers.GPT2Tokenizer(model["vocab"], merges, **specials)
    tokenizer.save_pretrained(source)
    config = transformers.AutoConfig.for_model(
        kind,
        vocab_size=len(tokenizer),
        hidden_size=32,
        num_hidden_layers=2,
        num_attention_heads=2,
        max_position_embeddings=64,
        initializer_range=0.1,
        **sizes,
    )
    torch.manual_seed(1)
    transformers.AutoModel.from_config(config).save_pretrained(source)
    runpy.run_path(str(BIN / "thaw-export"))["export"](str(source), task, out, None, None)
    return out


def predict(folder: Path, *flags: str | Path, lines: str = "") -> list[Any]:
    command = [BIN / "thaw-predict", "--model", folder, *flags]
    result = subprocess.run(command, input=lines, text=True, capture_output=True)
    if result.returncode != 0:
        sys.exit(result.stderr)
    return [json.loads(line) for line in result.stdout.splitlines()]


def continues_alike(folder: Path, task: Task, model: Any) -> bool:
    prompts = ["the cat is", "a red river was in the"]
    flags = ["--plain-text", "--max-new-tokens", str(NEW_TOKENS)]
    for prompt, ours in zip(
        prompts, predict(folder, *flags, lines="\n".join(prompts)), strict=True
    ):
        inputs = task.tokenizer(prompt, return_tensors="pt")
        ids = model.generate(**inputs, max_new_tokens=NEW_TOKENS, do_sample=False)[0]
        theirs = task.tokenizer.decode(ids[inputs.input_ids.shape[1] :], skip_special_tokens=True)
        if not theirs or ours["continuation"] != theirs:
            return False
    return True


def predicts_alike(
    folder: Path, task: Task, file: Path, examples: list[Example], answers: list[Any]
) -> bool:
    rows = list(zip(predict(folder, "--input", file), answers, examples, strict=True))
    if task.name == "regress":
        return all(abs(ours["score"] / score - 1) < TOLERANCE / 10 for ours, score, _ in rows)
    if task.name == "tokens":  # It gives a longer sentence windows that overlap.
        whole = [(ours, tags) for ours, tags, example in rows if len(task.rows(example)) == 1]
        return 0 < len(whole) < len(rows) and all(ours["tags"] == tags for ours, tags in whole)
    return all(
        abs(ours["probabilities"][label] - probability) < TOLERANCE
        for ours, probabilities, _ in rows
        for label, probability in probabilities.items()
    )


def load_adapter(task: Task, base: Path, folder: Path) -> Any:
    """The base is the transformers folder, also if thaw trained on an export of it."""
    options = {} if task.name == "causal-lm" else {"num_labels": len(task.labels)}
    model = getattr(transformers, AUTO_CLASSES[task.name]).from_pretrained(base, **options)
    return peft.PeftModel.from_pretrained(model, folder)


def check(task_name: str, model: Path, lora_base: Path | None = None) -> None:
    name = f"{task_name}-{model.name}" + ("-lora" if lora_base else "")
    (train, _), (test, examples) = (
        write_data(task_name, *s) for s in (("train", 400), ("test", 60))
    )
    flags = f"--task {task_name} --epochs 8 --max-length {MAX_LENGTH} --learning-rate 5e-3".split()
    flags += ["--text-pair-column", "pair"] * (task_name == "classify")
    flags += ["--lora", "4"] * (lora_base is not None)
    files: list[str | Path] = [
        "--model",
        model,
        "--train",
        train,
        "--test",
        test,
        "--out",
        WORK / name,
    ]
    subprocess.check_output([BIN / "thaw-finetune", *files, *flags])
    reported = json.loads((WORK / name / "metrics.json").read_text("utf-8"))

    task, merged = load_trained(task_name, WORK / name / "model")
    models = {"model": merged}
    if lora_base:
        models["adapter"] = load_adapter(task, lora_base, WORK / name / "adapter")
    for part, loaded in models.items():
        answers, folder = task.answers(loaded, examples), WORK / name / part
        metrics = task.metrics(examples, answers)
        for key, value in metrics.items():
            is_same = abs(value - reported[key]) <= TOLERANCE * max(1, value)
            require(is_same, f"{name}/{part} has {key} {reported[key]:.5f}: found {value:.5f}")
        agrees = (
            continues_alike(folder, task, loaded)
            if task_name == "causal-lm"
            else predicts_alike(folder, task, test, examples, answers)
        )
        require(agrees, f"thaw-predict agrees on {name}/{part}")
    key = next(iter(metrics))
    require((reported[key] < LEARNT[key]) == (key == "test_loss"), f"{name} has learnt")


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    shutil.rmtree(WORK, ignore_errors=True)
    WORK.mkdir(parents=True)

    # Each task and each architecture, with and without an adapter.
    names = ["tiny-bert", "tiny-roberta", "tiny-xlm-roberta", "tiny-distilbert"]
    for index, task in enumerate(["classify", "tokens", "regress", "multi-label"]):
        check(task, MODELS / names[index])
        check(task, MODELS / names[-1 - index], lora_base=MODELS / names[-1 - index])

    electra = {"embedding_size": 32, "intermediate_size": 64}
    sequences = export("electra", "tiny-bert", "classify", **electra)
    check("classify", sequences, lora_base=WORK / "electra-source")
    check("regress", sequences)
    check("multi-label", sequences)
    check("tokens", export("electra", "tiny-bert", "tokens", **electra))
    decoder = export("gpt2", "tiny-roberta", "causal-lm", bos_token_id=0, eos_token_id=2)
    check("causal-lm", decoder)
    check("causal-lm", decoder, lora_base=WORK / "gpt2-source")


if __name__ == "__main__":
    main()
