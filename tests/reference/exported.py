"""Export models, and write what PyTorch computes with them, for the suite `exported`.

The last bits depend on the processor, so these files are made where the tests run: ./dev test does
it. With --manual it writes the one small file that is committed, tests/fixtures/exported.
"""

import argparse
import copy
import importlib.util
import logging
import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import exported_models as own
import torch
import transformers as tf
from safetensors.torch import save_file
from torch.export import Dim

ROOT = Path(__file__).absolute().parents[2]
specification = importlib.util.spec_from_file_location("tool", ROOT / "apps/export/thaw_export.py")
tool = sys.modules["tool"] = importlib.util.module_from_spec(specification)
specification.loader.exec_module(tool)

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
TEXT = SIZES | {"vocab_size": 50, "intermediate_size": 24, "max_position_embeddings": 40}
TOKENS = {"pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
SEQ2SEQ = {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "decoder_layers": 1}

# By name: the type of model, the task, and its config.
TINY = {
    "gpt2": ("gpt2", "causal-lm", SIZES | TOKENS | {"vocab_size": 50, "n_positions": 40}),
    "llama": ("llama", "causal-lm", TEXT | {"num_key_value_heads": 1, "attention_dropout": 0.1}),
    "bert": ("bert", "classify", TEXT),
    "distilbert": ("distilbert", "masked-lm", TEXT | {"hidden_dim": 24}),
    "modernbert": ("modernbert", "tokens", TEXT | TOKENS | {"local_attention": 4}),
    "mpnet": ("mpnet", "classify", TEXT),
    "pairs": ("electra", "classify", TEXT | {"embedding_size": 8}),
    "decoder": ("gpt2", "classify", SIZES | TOKENS | {"vocab_size": 50, "pad_token_id": 2}),
    "t5": ("t5", "seq2seq", SIZES | {"vocab_size": 50, "d_ff": 24, "decoder_start_token_id": 0}),
    "vit": ("vit", "classify-images", SIZES | {"intermediate_size": 24, "image_size": 32}),
    "resnet": (
        "resnet",
        "classify-images",
        {"embedding_size": 4, "hidden_sizes": [8, 8], "depths": [1, 1], "layer_type": "basic"},
    ),
    "encoder": ("bert", "encode", TEXT | {"vocab_size": 239}),
}
MORE = {
    "roberta": ("roberta", "multi-label", TEXT),
    "albert": ("albert", "masked-lm", TEXT | {"embedding_size": 8}),
    "electra": ("electra", "regress", TEXT | {"embedding_size": 8}),
    "deberta": ("deberta-v2", "classify", TEXT | {"relative_attention": True}),
    "qwen3": ("qwen3", "classify", TEXT | TOKENS | {"num_key_value_heads": 1, "head_dim": 8}),
    "mistral": ("mistral", "causal-lm", TEXT | {"num_key_value_heads": 1, "sliding_window": 4}),
    "gemma2": ("gemma2", "causal-lm", TEXT | {"num_key_value_heads": 1, "head_dim": 8}),
    "neox": ("gpt_neox", "causal-lm", TEXT),
    "opt": ("opt", "causal-lm", TEXT | {"ffn_dim": 24, "word_embed_proj_dim": 16}),
    # With larger experts, PyTorch sums their gradients on several threads, in no fixed order.
    "mixtral": ("mixtral", "causal-lm", TEXT | {"num_key_value_heads": 1, "intermediate_size": 4}),
    "t5-encoder": ("t5", "encode", SIZES | {"vocab_size": 50, "d_ff": 24}),
    "bart": ("bart", "seq2seq", TEXT | SEQ2SEQ | {"decoder_attention_heads": 2}),
    "clip": ("clip_text_model", "encode", TEXT | TOKENS),
    "convnext": (
        "convnext",
        "classify-images",
        {"hidden_sizes": [4, 4, 8, 8], "depths": [1] * 4, "drop_path_rate": 0.5, "image_size": 32},
    ),
    "swin": (
        "swin",
        "classify-images",
        {"embed_dim": 8, "depths": [2], "num_heads": [2], "window_size": 4, "image_size": 32},
    ),
}
PRETRAINED = {
    "distilbert/distilgpt2": "causal-lm",
    "HuggingFaceTB/SmolLM2-135M": "causal-lm",
    "sentence-transformers/all-MiniLM-L6-v2": "classify",
    "distilbert/distilbert-base-uncased": "masked-lm",
    "answerdotai/ModernBERT-base": "classify",
    "sentence-transformers/all-mpnet-base-v2": "classify",
    "google-t5/t5-small": "seq2seq",
    "google/vit-base-patch16-224": "classify-images",
    "microsoft/resnet-50": "classify-images",
}


def checksum(tensor):
    """Of the bits of a float32 tensor, and of their places."""
    bits = tensor.detach().contiguous().view(torch.int32).flatten().long()
    return (bits * (torch.arange(bits.numel()) % 251 + 1)).sum()


def write_cases(folder, model, cases, call=lambda model, inputs: model(**inputs)):
    """One after the other, so that the buffers of a case are those that the one before left."""
    tensors = {}
    for name, inputs in cases.items():
        model.train(name.startswith("train")).zero_grad()
        torch.manual_seed(7)
        outputs = {k: v for k, v in call(model, inputs).items() if torch.is_tensor(v)}
        first = next(iter(outputs.values()))
        (first if first.dim() == 0 else first.sin().sum()).backward()
        gradients = {k: checksum(p.grad) for k, p in model.named_parameters() if p.grad is not None}
        parts = {"input": inputs, "output": outputs, "gradient": gradients}
        for part, values in (parts | {"buffer": dict(model.named_buffers())}).items():
            tensors |= {
                f"{name}/{part}/{k}": v.detach().contiguous().clone() for k, v in values.items()
            }
    notes = {"state": " ".join(model.state_dict()), "threads": str(torch.get_num_threads())}
    save_file(tensors, folder / "cases.safetensors", notes)


def export_with_tool(source, task, folder):
    # "pairs" takes token types, which its cases leave out.
    tool.export(str(source), task, folder, None, None if folder.name == "pairs" else False)
    torch.manual_seed(0)
    subject, _, _ = tool.load(str(source), tool.TASKS[task], None)
    cases = {
        "train": subject.inputs(5, 13),
        "eval": subject.inputs(4, 9, pads_left=True),
        "eval of one row": subject.inputs(1, 5),
    }
    write_cases(folder, subject.model, cases)


def export_tiny(model_type, task, settings, folder):
    torch.manual_seed(1)
    config = tf.AutoConfig.for_model(model_type, **settings)
    model = getattr(tf, tool.TASKS[task].auto_class).from_config(config)
    with torch.no_grad():  # As they start, the layers would hardly matter.
        for parameter in model.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    with tempfile.TemporaryDirectory() as source:
        model.save_pretrained(source)
        export_with_tool(source, task, folder)


def save(folder, model, args, kwargs=None, dynamic=None, lower=False, strict=False):
    """By a plain torch.export.save. `dynamic` gives the dimensions of a tensor that vary."""
    shapes = torch.export.ShapesCollection()
    for tensor in torch.utils._pytree.tree_leaves((args, kwargs)):
        if dynamic and torch.is_tensor(tensor):
            shapes[tensor] = dict.fromkeys(range(min(dynamic, tensor.dim())), Dim.AUTO)
    program = torch.export.export(
        model, args, kwargs, dynamic_shapes=shapes if dynamic else None, strict=strict
    )
    folder.mkdir(parents=True, exist_ok=True)
    torch.export.save(program.run_decompositions() if lower else program, folder / "model.pt2")
    return program


def tagged(rows, length, pads_left=False):
    mask = torch.arange(length) < (length - 2 * torch.arange(rows))[:, None]
    mask = mask.flip(1) if pads_left else mask
    labels = torch.randint(5, (rows, length)).masked_fill(~mask, -100)
    ids = torch.randint(50, (rows, length))
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}


def export_own(out):
    torch.manual_seed(2)
    for name, model in {"readers": own.Readers(), "stock": own.Stock()}.items():
        save(out / name, model, tuple(tagged(3, 7).values()), dynamic=2)
        write_cases(out / name, model, {"train": tagged(5, 13), "eval": tagged(4, 9, True)})

    model = own.Attending()
    save(out / "strict", model, (), tagged(3, 7), dynamic=2, strict=True)
    write_cases(out / "strict", model, {"train": tagged(5, 13), "eval": tagged(4, 9, True)})

    inputs = tagged(3, 7)
    inputs["target_ids"] = inputs.pop("labels").clamp_min(0)
    shapes = dict.fromkeys(inputs, (Dim("rows"), Dim("length")))
    (out / "translator").mkdir()
    program = torch.export.export(own.Translator(), (), inputs, dynamic_shapes=shapes)
    torch.export.save(program, out / "translator/model.pt2")

    def odd(rows, sign):
        shapes = {
            "x": (rows, 4),
            "pair.0": (rows + 1,),
            "pair.1": (2 * rows,),
            "rest_0": (3 * rows,),
        }
        return {k: torch.randn(v) for k, v in shapes.items()} | {"extra": torch.tensor(sign)}

    def arguments(i):
        others = {"scale": 3, "nothing": None, "extra": i["extra"]}
        return (i["x"], [i["pair.0"], i["pair.1"]], i["rest_0"]), others

    def call(model, inputs):
        loss, pair, _, rows = model(*arguments(inputs)[0], **arguments(inputs)[1])
        return {"0": loss, "1.low": pair.low, "1.high": pair.high, "3": torch.tensor(rows)}

    model = own.Odds()
    save(out / "odds", model, *arguments(odd(3, 1.0)), dynamic=1)
    write_cases(out / "odds", model, {"train": odd(6, 1.0), "eval": odd(5, -1.0)}, call)

    x = (torch.randn(3, 4),)
    layers = torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4), torch.nn.Dropout()
    save(out / "in-eval", torch.nn.Sequential(*layers).eval(), x, dynamic=1)
    model = torch.nn.Sequential(*layers[:2]).train()
    save(out / "lowered", model, x, dynamic=1, lower=True)
    cases = {"train": {"input": torch.randn(6, 4)}}
    write_cases(out / "lowered", model, cases, lambda model, i: {"0": model(i["input"])})
    model = torch.nn.Sequential(torch.nn.utils.spectral_norm(torch.nn.Linear(4, 4)))
    save(out / "spectral", copy.deepcopy(model), x, dynamic=1)
    write_cases(out / "spectral", model, cases, lambda model, i: {"0": model(i["input"])})
    save(out / "fixed", own.Tagger(), (), tagged(3, 7))
    save(out / "noisy", own.Noisy(), x, dynamic=1)
    save(out / "squashing", torch.nn.Sequential(own.TanhDropout()), x, dynamic=1)
    attention = torch.nn.MultiheadAttention(4, 2, dropout=0.3).eval()
    program = save(out / "mode-unknown", attention, tuple(torch.randn(3, 2, 4) for _ in range(3)))
    program.graph_module.meta["custom"] = {"training": False}
    (out / "mode-declared").mkdir()
    torch.export.save(program, out / "mode-declared/model.pt2")
    save(out / "loop", own.Scanning(), x)


def check_refuses(work, cause):
    try:
        work()
    except tool.RefusalError as refusal:
        assert cause in str(refusal), refusal
    else:
        raise AssertionError(f"thaw-export did not say: {cause}")


def check_tool_refuses():
    """A custom backward that is lost, a model that sees ahead, and weights of other names."""

    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x.clone())
        backward = staticmethod(lambda _, gradient: -gradient)

    model = tf.BertForSequenceClassification(tf.BertConfig(**TEXT)).train()
    model.bert.embeddings.register_forward_hook(lambda _, __, y: Reverse.apply(y))
    subject = tool.Subject(model, tool.TASKS["classify"])
    check_refuses(lambda: tool.check(tool.record(subject), subject), "gradient of bert.embeddings")

    with tempfile.TemporaryDirectory() as name:
        folder, out = Path(name), Path(name) / "out"
        check_refuses(lambda: export_tiny("bert", "causal-lm", TEXT, out), "sees later tokens")
        model.config.save_pretrained(folder)
        save_file({"other.weight": torch.ones(2)}, folder / "model.safetensors")
        check_refuses(lambda: tool.export(name, "classify", out, None, False), "would be random")
        check_refuses(lambda: tool.export(name, "classify", folder, None, False), "did not write")
        assert not out.exists()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, nargs="?")
    parser.add_argument("--slow", action="store_true", help="pretrained models and more tiny ones")
    parser.add_argument("--manual", action="store_true")
    parser.add_argument("--only", nargs="+", help="these, of the transformers models")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    tf.logging.disable_progress_bar()

    if arguments.manual:
        torch.manual_seed(0)
        folder = ROOT / "tests/fixtures/exported"
        program = save(folder, own.Tagger(), (), tagged(3, 7), dynamic=2)
        tool.strip(program)
        torch.export.save(program, folder / "model.pt2")
        return

    def is_wanted(name):
        return not arguments.only or name in arguments.only

    shutil.rmtree(arguments.out, ignore_errors=True)
    for name, (model_type, task, settings) in (MORE if arguments.slow else TINY).items():
        if is_wanted(name):
            export_tiny(model_type, task, settings, arguments.out / name)
    for source, task in PRETRAINED.items() if arguments.slow else ():
        if is_wanted(Path(source).name):
            export_with_tool(source, task, arguments.out / Path(source).name)
    if not arguments.slow and not arguments.only:
        export_own(arguments.out)
        check_tool_refuses()


if __name__ == "__main__":
    main()
