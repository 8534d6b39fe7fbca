"""Writes tests/fixtures/task-models: each tiny model under each of transformers' heads.

MODEL.json has, for each task, the config, the names of the weights and those of the modules.
MODEL.safetensors has, under each task, the weights that the tiny model lacks, a batch, its logits,
and its loss at each of a few steps of SGD.
"""

import json
from pathlib import Path

import torch
import transformers
from safetensors.torch import load_file, save_file

FIXTURES = Path(__file__).parents[1] / "fixtures"
OUT = FIXTURES / "task-models"
MASK = torch.tensor([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [1, 1, 1, 1, 1, 0]])
SKIPPED = (MASK == 0) | (torch.arange(6) == 1)
STEPS, RATE = 4, 0.01
TASKS = {
    "classify": ("single_label_classification", lambda: torch.tensor([2, 0, 1])),
    "regress": ("regression", lambda: torch.randn(3)),
    "multi-label": ("multi_label_classification", lambda: torch.randint(2, (3, 3)).float()),
    "tokens": (None, lambda: torch.randint(3, MASK.shape).masked_fill(SKIPPED, -100)),
}


def case(folder, task):
    problem_type, make_targets = TASKS[task]
    kind = "AutoModelFor" + ("Token" if task == "tokens" else "Sequence") + "Classification"
    labels = ["score"] if task == "regress" else ["no", "yes", "später"]
    model = getattr(transformers, kind).from_pretrained(
        folder, id2label=dict(enumerate(labels)), problem_type=problem_type
    )
    config, body = model.config, load_file(folder / "model.safetensors")
    config.architectures = [type(model).__name__]
    tensors = {}
    for name, parameter in model.named_parameters():
        if name.removeprefix(f"{model.base_model_prefix}.") not in body:
            parameter.data = 0.2 * torch.randn_like(parameter)
            tensors[f"weights.{name}"] = parameter.detach().clone()

    ids = torch.randint(5, config.vocab_size, MASK.shape)
    inputs = {
        "input_ids": ids.masked_fill(MASK == 0, config.pad_token_id),
        "attention_mask": MASK.clone(),
        "token_type_ids": torch.randint(getattr(config, "type_vocab_size", 2), MASK.shape),
    }
    targets = make_targets()
    logits = model(**inputs).logits.detach()
    optimizer, losses = torch.optim.SGD(model.parameters(), RATE), []
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses.append(model(**inputs, labels=targets).loss)
        losses[-1].backward()
        optimizer.step()
    tensors |= inputs | {
        "targets": targets,
        "logits": logits * MASK[..., None] if task == "tokens" else logits,
        "losses": torch.stack(losses).detach(),
    }

    # The probability of each dropout that is called as a module. Attention's is not.
    dropouts = {}
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout):
            module.register_forward_pre_hook(lambda m, _, name=name: dropouts.update({name: m.p}))
    model.train()(**inputs)
    description = {
        "config": json.loads(config.to_json_string()),
        "weights": list(model.state_dict()),
        "modules": [name for name, _ in model.named_modules()],
        "dropouts": dropouts,
    }
    return description, {f"{task}.{key}": tensor for key, tensor in tensors.items()}


if __name__ == "__main__":
    OUT.mkdir(exist_ok=True)
    for name in ["tiny-bert", "tiny-distilbert", "tiny-roberta", "tiny-xlm-roberta"]:
        torch.manual_seed(0)
        cases = {task: case(FIXTURES / "models" / name, task) for task in TASKS}
        descriptions = {task: description for task, (description, _) in cases.items()}
        (OUT / f"{name}.json").write_text(json.dumps(descriptions) + "\n", "utf-8")
        tensors = {key: tensor for _, each in cases.values() for key, tensor in each.items()}
        save_file(tensors, OUT / f"{name}.safetensors")
