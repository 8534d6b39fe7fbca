#!/usr/bin/env python3
"""Export a transformers model into a folder that thaw trains.

The graph is recorded in training mode, with a dynamic batch and length, and is then checked against
the eager model on other inputs. docs/export.md is the manual.
"""

import argparse
import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

try:
    import torch
    import transformers
    from torch.export import Dim, ExportedProgram
except ImportError as missing:
    sys.exit(f"thaw-export: this Python lacks {missing.name}: pip install torch transformers")

Inputs = dict[str, torch.Tensor]

GRAPH = "model.pt2"
DESCRIPTION = "thaw-export.json"
IGNORED = -100
TOKENIZER_FILES = ("tokenizer*", "vocab*", "*.model")
# Modules that thaw leaves out in eval mode, by a part of their class's name.
DROPPING = ("DropPath", "StochasticDepth", "DropBlock", "Dropout")


class RefusalError(Exception):
    """Its message is all that the user needs."""


@dataclass(frozen=True)
class Task:
    auto_class: str
    # What there is a label for: "row", "score", "set", "token", "target" or None.
    labels: str | None
    problem_type: str | None = None
    takes_images: bool = False


TASKS = {
    "classify": Task("AutoModelForSequenceClassification", "row", "single_label_classification"),
    "regress": Task("AutoModelForSequenceClassification", "score", "regression"),
    "multi-label": Task("AutoModelForSequenceClassification", "set", "multi_label_classification"),
    "tokens": Task("AutoModelForTokenClassification", "token"),
    "causal-lm": Task("AutoModelForCausalLM", "token"),
    "masked-lm": Task("AutoModelForMaskedLM", "token"),
    "seq2seq": Task("AutoModelForSeq2SeqLM", "target"),
    "encode": Task("AutoModel", None),
    "classify-images": Task(
        "AutoModelForImageClassification", "row", "single_label_classification", takes_images=True
    ),
}


@dataclass
class Subject:
    """A model for a task, and the making of inputs for it."""

    model: Any
    task: Task
    takes_token_types: bool = False

    def inputs(self, rows: int, length: int, pads_left: bool = False) -> Inputs:
        """Random ones, in distinct tensors. Each row after the first has more padding."""
        config = self.model.config
        if self.task.takes_images:
            side = getattr(config, "image_size", None) or 8 * length
            size = side if isinstance(side, (list, tuple)) else (side, side)
            pixels = torch.randn(rows, getattr(config, "num_channels", 3), *size)
            return {"pixel_values": pixels, "labels": torch.randint(config.num_labels, (rows,))}

        words = self.model.get_input_embeddings().num_embeddings
        mask = torch.arange(length) < (length - 2 * torch.arange(rows)).clamp_min(1)[:, None]
        mask = mask.flip(1) if pads_left else mask
        ids = torch.randint(words, (rows, length))
        ids = ids.masked_fill(~mask, getattr(config, "pad_token_id", None) or 0)
        inputs = {"input_ids": ids, "attention_mask": mask.long()}
        if self.takes_token_types:
            inputs["token_type_ids"] = torch.randint(config.type_vocab_size, (rows, length))

        classes = words if "LM" in self.task.auto_class else config.num_labels
        labels: dict[str, Callable[[], torch.Tensor]] = {
            "row": lambda: torch.randint(classes, (rows,)),
            "score": lambda: torch.randn(rows, classes),
            "set": lambda: torch.randint(2, (rows, classes)).float(),
            "token": lambda: torch.randint(classes, (rows, length)).masked_fill(~mask, IGNORED),
            "target": lambda: torch.randint(words, (rows, length - 2)),
        }
        if self.task.labels:
            inputs["labels"] = labels[self.task.labels]()
        return inputs

    def dynamic_shapes(self, inputs: Inputs) -> dict[str, dict[int, Any]]:
        fixed_from = {
            "pixel_values": 1,
            "labels": 2 if self.task.labels in ("token", "target") else 1,
        }
        shapes = {
            name: dict.fromkeys(range(fixed_from.get(name, 2)), Dim.DYNAMIC) for name in inputs
        }
        if self.task.takes_images and not getattr(self.model.config, "image_size", None):
            shapes["pixel_values"] |= {2: Dim.AUTO, 3: Dim.AUTO}
        return shapes

    def longest(self) -> int:
        """A length for the checks that passes any local window, if the model takes one."""
        config = self.model.config
        windows = [getattr(config, name, None) for name in ("sliding_window", "local_attention")]
        window = max((size for size in windows if isinstance(size, int)), default=0)
        positions = getattr(config, "max_position_embeddings", None) or 1024
        return min(max(window + 3, 19), positions - 2, 1024)


@contextlib.contextmanager
def without_layer_drop() -> Iterator[None]:
    """LayerDrop branches on torch.rand([]) even at a rate of 0, and a graph cannot hold that."""
    rand = torch.rand

    def draw(*arguments: Any, **options: Any) -> Any:
        number = rand(*arguments, **options)  # So that later draws are those of the model.
        return 1.0 if arguments == ([],) else number

    with mock.patch("torch.rand", draw):
        yield


def strip(program: ExportedProgram) -> None:
    """Leave out the sample inputs, and the stack traces with the paths of this machine."""
    program.example_inputs = None
    for graph in program.graph_module.modules():
        for node in graph.graph.nodes:
            node.meta.pop("stack_trace", None)


def record(subject: Subject) -> ExportedProgram:
    inputs = subject.inputs(rows=3, length=7)
    shapes = subject.dynamic_shapes(inputs)
    with contextlib.redirect_stderr(io.StringIO()):  # A failure would print the whole graph.
        program = torch.export.export(subject.model, (), inputs, dynamic_shapes=shapes)
    for node in program.graph.nodes:
        if getattr(node.target, "namespace", "aten") not in ("aten", "higher_order"):
            raise RefusalError(
                f"the model calls {node.target}, and thaw runs only ATen's operators"
            )
    program.graph_module.meta["custom"] = {"training": True}
    if subject.takes_token_types:  # As in transformers, a caller may leave them out.
        program.graph_module.meta["custom"]["zeros_like"] = {"token_type_ids": "input_ids"}
    strip(program)
    return program


def switch_to_eval(graph: Any) -> Any:
    """As thaw does in eval mode: dropout is off, and norms use their statistics."""
    for node in graph.graph.nodes:
        arguments = getattr(getattr(node.target, "_schema", None), "arguments", [])
        given = dict(zip((a.name for a in arguments), node.args, strict=False)) | node.kwargs
        if given.get("running_mean", True) is None:
            continue
        for index, argument in enumerate(arguments):
            if argument.name in ("train", "training", "use_input_stats", "dropout_p"):
                off = 0.0 if argument.name == "dropout_p" else False
                if index < len(node.args):
                    node.update_arg(index, off)
                elif argument.name in node.kwargs:
                    node.update_kwarg(argument.name, off)
    graph.recompile()
    return graph


def outcome(module: Any, subject: Subject, inputs: Inputs) -> Inputs:
    """The outputs, and the gradients of their loss. The model's buffers are put back."""
    buffers = [(buffer, buffer.clone()) for buffer in module.buffers()]
    with torch.random.fork_rng():
        outputs = {k: v for k, v in module(**inputs).items() if isinstance(v, torch.Tensor)}
    loss = outputs["loss"] if subject.task.labels else next(iter(outputs.values())).sin().mean()
    parameters = list(module.parameters())
    # In a loaded graph, tied parameters share only their memory.
    sums: dict[int, torch.Tensor] = {}
    for parameter, gradient in zip(
        parameters, torch.autograd.grad(loss, parameters, materialize_grads=True), strict=True
    ):
        sums[parameter.data_ptr()] = gradient + sums.get(parameter.data_ptr(), 0)
    with torch.no_grad():
        for buffer, before in buffers:
            buffer.copy_(before)
    return {f"the output {name}": value.detach() for name, value in outputs.items()} | {
        f"the gradient of {name}": sums[parameter.data_ptr()]
        for name, parameter in module.named_parameters(remove_duplicate=False)
    }


def compare(graph: Any, subject: Subject, inputs: Inputs, case: str) -> None:
    expected, actual = outcome(subject.model, subject, inputs), outcome(graph, subject, inputs)
    for name, value in expected.items():
        kind = name.split()[1]
        scale = value.abs().max() if kind == "output" else value.abs().max().clamp_min(1e-3)
        if not torch.allclose(actual[name], value, rtol=0, atol=1e-3 * float(scale)):
            error = float((actual[name] - value).abs().max())
            raise RefusalError(
                f"the export is not the model: {case}, {name} is off by {error:.3g}. torch.export "
                "drops a custom backward, and what Python decides from the values of a tensor"
            )


def check_causal(subject: Subject) -> None:
    ids = subject.inputs(2, 7)["input_ids"]
    ids[1, :4] = ids[0, :4]
    logits = subject.model(input_ids=ids).logits[:, :4].detach()
    if not torch.allclose(logits[0], logits[1], rtol=0, atol=1e-4 * float(logits.abs().max())):
        raise RefusalError(
            "this model sees later tokens, so it is not causal. Use --task masked-lm, "
            'or set "is_decoder": true in its config.json'
        )


def check(program: ExportedProgram, subject: Subject) -> None:
    model, graph = subject.model, program.module()
    compare(graph, subject, subject.inputs(2, subject.longest()), "in training")
    compare(graph, subject, subject.inputs(4, 9, pads_left=True), "with padding on the left")

    dropping = [m for m in model.modules() if any(n in type(m).__name__ for n in DROPPING)]
    custom = [m for m in dropping if not type(m).__module__.startswith("torch.nn.")]
    for module in custom:
        module.eval()
    graph = switch_to_eval((record(subject) if custom else program).module())
    model.eval()
    compare(graph, subject, subject.inputs(2, 11), "in eval mode")
    if subject.task.auto_class == "AutoModelForCausalLM":
        check_causal(subject)
    model.train()


def describe_structure(subject: Subject) -> dict[str, Any]:
    """The parts that a trainer thaws from the top down, and the layer that gives the logits."""
    model = subject.model
    called: list[tuple[str, Any]] = []
    with contextlib.ExitStack() as hooks, torch.no_grad():
        for name, module in model.named_modules():
            hook = lambda module, _, name=name: called.append((name, module))  # noqa: E731
            hooks.enter_context(module.register_forward_pre_hook(hook))
        model.eval()(**subject.inputs(2, 7))
        model.train()

    def size(module: Any) -> int:
        return sum(parameter.numel() for parameter in module.parameters())

    lists = [(n, m) for n, m in model.named_modules() if isinstance(m, torch.nn.ModuleList)]
    stack = max(lists, key=lambda entry: size(entry[1]))[0] if lists else None
    below: list[str] = []
    for name, module in called if stack else []:
        if name.startswith(f"{stack}."):
            break
        holds_stack = not name or f"{stack}.".startswith(f"{name}.")
        if (
            size(module)
            and not holds_stack
            and not any(f"{name}.".startswith(f"{b}.") for b in below)
        ):
            below.append(name)
    linears = [name for name, module in called if isinstance(module, torch.nn.Linear)]
    return {
        "below_layers": below,
        "layers": [f"{stack}.{i}" for i in range(len(model.get_submodule(stack)))] if stack else [],
        "head": linears[-1] if linears and subject.task.labels else None,
    }


def load(source: str, task: Task, labels: int | None) -> tuple[Subject, Any, list[str]]:
    """The model, its tokenizer or image processor, and the weights that its folder lacked."""
    config = transformers.AutoConfig.from_pretrained(source)
    config.use_cache = False
    if task.labels == "score":
        labels = labels or 1
    elif "Classification" in task.auto_class and task.labels != "set" and config.num_labels < 2:
        labels = labels or 2  # The folder's head gives a score, and no softmax can choose from one.
    if labels:
        config.num_labels = labels
    if task.problem_type:
        config.problem_type = task.problem_type
    if any(rate for name, rate in vars(config).items() if name.endswith("layerdrop")):
        warn("LayerDrop is left out: a graph runs all its layers")

    processor = None
    if task.takes_images:
        with contextlib.suppress(OSError, ValueError, ImportError):
            processor = transformers.AutoImageProcessor.from_pretrained(source)
    elif not Path(source).is_dir() or any(any(Path(source).glob(n)) for n in TOKENIZER_FILES):
        processor = transformers.AutoTokenizer.from_pretrained(source)
    # A decoder finds the last token of a row by it.
    if task.problem_type and not task.takes_images:
        candidates = [
            getattr(holder, name, None)
            for name in ("pad_token_id", "eos_token_id")
            for holder in (config, processor)
        ]
        config.pad_token_id = next((id_ for id_ in candidates if isinstance(id_, int)), None)

    only_encodes = task.labels is None and getattr(config, "is_encoder_decoder", False)
    auto_class = "AutoModelForTextEncoding" if only_encodes else task.auto_class
    # The usual kernel for a mixture of experts is an operator of transformers' own.
    has_experts = any("experts" in name and count for name, count in vars(config).items())
    model, report = getattr(transformers, auto_class).from_pretrained(
        source,
        config=config,
        dtype=torch.float32,
        ignore_mismatched_sizes=labels is not None,
        output_loading_info=True,
        **({"experts_implementation": "batched_mm"} if has_experts else {}),
    )
    new = {*report["missing_keys"], *(entry[0] for entry in report["mismatched_keys"])}
    return Subject(model.train(), task), processor, sorted(new)


def check_pretrained(new: list[str], body: list[str]) -> None:
    lacking = [name for name in new if name.startswith(tuple(f"{part}." for part in body))]
    if lacking:
        raise RefusalError(
            f"the model's weights lack {lacking[0]} and {len(lacking) - 1} more of its layers' "
            "tensors, which would be random. They are of another model, or have other names"
        )
    if new:
        warn(f"these weights are new, and need training: {', '.join(new)}")


def check_destination(out: Path) -> list[str]:
    """The files of an earlier export there, which may be replaced. Anything else is refused."""
    if not out.exists():
        return []
    if not out.is_dir():
        raise RefusalError(f"--out {out} is not a folder")
    description = out / DESCRIPTION
    own = json.loads(description.read_text("utf-8"))["files"] if description.exists() else []
    others = sorted(path.name for path in out.iterdir() if path.name not in own)
    if others:
        raise RefusalError(f"--out {out} holds {others[0]}, which thaw-export did not write")
    return [path.name for path in out.iterdir()]


def save_config(subject: Subject, source: str, folder: Path) -> None:
    """It goes on to the trained model, which should generate with a cache again."""
    config = subject.model.config
    config.architectures = [type(subject.model).__name__]
    config.use_cache = getattr(transformers.AutoConfig.from_pretrained(source), "use_cache", False)
    config.save_pretrained(folder)


def export(source: str, task: str, out: Path, labels: int | None, token_types: bool | None) -> None:
    """Without a choice of `token_types`, a model takes them if they tell a pair of texts apart."""
    earlier = check_destination(out)
    torch.manual_seed(0)
    subject, processor, new = load(source, TASKS[task], labels)
    types = getattr(subject.model.config, "type_vocab_size", None) or 0
    if token_types and not types:
        raise RefusalError("--token-types: this model has no token types")
    takes_pairs = subject.task.problem_type is not None and not subject.task.takes_images
    subject.takes_token_types = takes_pairs and types > 1 if token_types is None else token_types

    out.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.absolute().parent, prefix=".thaw-export-") as draft:
        folder = Path(draft)
        with without_layer_drop():
            structure = describe_structure(subject)
            check_pretrained(new, structure["below_layers"] + structure["layers"])
            torch.export.save(record(subject), folder / GRAPH)
            check(torch.export.load(folder / GRAPH), subject)
        save_config(subject, source, folder)
        if processor is not None:
            processor.save_pretrained(folder)
        if not subject.task.takes_images and not (folder / "tokenizer.json").exists():
            warn("the model has no tokenizer.json, so thaw-finetune may not be able to train it")
        files = sorted([DESCRIPTION, *(path.name for path in folder.iterdir())])
        description = {"version": 1, "task": task, **structure, "new_weights": new, "files": files}
        (folder / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n", "utf-8")

        out.mkdir(exist_ok=True)
        for name in set(earlier) - set(files):
            (out / name).unlink()
        for name in sorted(files, key=lambda name: name != DESCRIPTION):
            shutil.move(folder / name, out / name)


def warn(message: str) -> None:
    print(f"thaw-export: {message}", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(prog="thaw-export", description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a transformers folder, or a name on the Hugging Face Hub")
    parser.add_argument("--task", required=True, choices=TASKS)
    parser.add_argument("--out", required=True, type=Path, help="the folder to write")
    parser.add_argument("--labels", type=int, help="the classes of a new head")
    parser.add_argument(
        "--token-types",
        action=argparse.BooleanOptionalAction,
        help="take token_type_ids. Default: if the task takes pairs, and the model has two types",
    )
    arguments = parser.parse_args()
    task = TASKS[arguments.task]
    if arguments.labels is not None:
        least = 2 if task.labels in ("row", "token") else 1
        if "Classification" not in task.auto_class:
            parser.error(f"--task {arguments.task} has no head that --labels could size")
        if arguments.labels < least:
            parser.error(f"--labels must be at least {least} for --task {arguments.task}")

    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        export(
            arguments.model, arguments.task, arguments.out, arguments.labels, arguments.token_types
        )
    except Exception as error:
        if os.environ.get("THAW_EXPORT_TRACEBACK"):
            raise
        cause = "\n".join(str(error).strip().splitlines()[:6])
        warn(
            cause
            if isinstance(error, RefusalError)
            else f"cannot export {arguments.model}: {cause}"
        )
        return 1
    warn(f"wrote {arguments.out}; its outputs and gradients are those of the model")
    return 0


if __name__ == "__main__":
    sys.exit(main())
