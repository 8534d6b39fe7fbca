"""Writes tests/fixtures/optimizers: PyTorch's AdamW trajectories and transformers' schedules."""

import json
from pathlib import Path

import torch
import transformers

OUT = Path(__file__).parents[1] / "fixtures" / "optimizers"
STEPS = 24
THAW_STEP = 6


def flat(model):
    return torch.cat([parameter.detach().flatten() for parameter in model.parameters()]).tolist()


def new_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(3, 5), torch.nn.Tanh(), torch.nn.Linear(5, 2))


def trajectory(x, y, amsgrad):
    """The first layer thaws late and has half the rate; biases have no decay."""
    model = new_model()
    lower, upper = model[0], model[2]
    groups = [
        {"params": [lower.weight], "lr": 0.025},
        {"params": [lower.bias], "lr": 0.025, "weight_decay": 0.0},
        {"params": [upper.weight]},
        {"params": [upper.bias], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(
        groups, lr=0.05, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.3, amsgrad=amsgrad
    )
    schedule = transformers.get_cosine_schedule_with_warmup(optimizer, 4, STEPS)
    weights = []
    for step in range(STEPS):
        lower.requires_grad_(step >= THAW_STEP)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x), y).backward()
        optimizer.step()
        schedule.step()
        if step % 6 == 5:
            weights.append(flat(model))
    return weights


def factors(name, **extra):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    schedule = transformers.get_scheduler(name, optimizer, 3, 12, scheduler_specific_kwargs=extra)
    return [schedule.lr_lambdas[0](step) for step in range(13)]


def main():
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(8, 3, generator=generator)
    y = torch.randn(8, 2, generator=generator)
    values = {
        "x": x.flatten().tolist(),
        "y": y.flatten().tolist(),
        "start": flat(new_model()),
        "adamw": trajectory(x, y, amsgrad=False),
        "amsgrad": trajectory(x, y, amsgrad=True),
        "constant": factors("constant_with_warmup"),
        "linear": factors("linear"),
        "cosine": factors("cosine"),
        "cosine_to_a_fifth": factors("cosine_with_min_lr", min_lr_rate=0.2),
    }
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / "reference.json").write_text(json.dumps(values) + "\n")


if __name__ == "__main__":
    main()
