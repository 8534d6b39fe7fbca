"""Write tests/fixtures/softmax/: the head by PyTorch and by thinc, and calibration by SciPy."""

import json
from pathlib import Path

import numpy as np
import torch
from scipy import optimize, special, stats
from thinc.api import Softmax_v2

FOLDER = Path(__file__).parent.parent / "fixtures" / "softmax"


def rounded(values):
    """Inputs keep few digits, so that the files stay small and hold them exactly."""
    return np.round(values, 2)


def listed(**arrays):
    return {name: np.round(np.float64(array), 9).tolist() for name, array in arrays.items()}


def by_pytorch(x, weight, bias, gold, temperature):
    x, weight, bias = (torch.tensor(array, requires_grad=True) for array in (x, weight, bias))
    y = torch.softmax(torch.nn.functional.linear(x, weight, bias) / temperature, dim=1)
    (-(torch.tensor(gold) * y.log()).sum()).backward()
    return listed(Y=y.detach().numpy(), dX=x.grad, dW=weight.grad, db=bias.grad)


def by_thinc(x, weight, bias, gold, temperature):
    model = Softmax_v2(*weight.shape, temperature=temperature).initialize()
    model.set_param("W", np.float32(weight))
    model.set_param("b", np.float32(bias))
    y, backprop = model(np.float32(x), is_train=True)
    d_x = backprop(y - np.float32(gold))  # thinc takes the gradient of the summed loss in this form
    return listed(Y=y, dX=d_x, dW=model.get_grad("W"), db=model.get_grad("b"))


def head_cases(random):
    for weight in (np.eye(4), rounded(random.normal(size=(3, 5)))):
        classes, width = weight.shape
        x = rounded(random.normal(size=(2, width)))
        bias = rounded(random.normal(size=classes))
        gold = np.eye(classes)[[2, 0]]
        for temperature in (0.5, 1.0, 2.0):
            inputs = (x, weight, bias, gold, temperature)
            yield {
                **listed(X=x, W=weight, b=bias, gold=gold, T=temperature),
                "pytorch": by_pytorch(*inputs),
                "thinc": by_thinc(*inputs),
            }


def calibration_case(random, overconfidence):
    true_logits = 1.5 * random.normal(size=(80, 4))
    labels = np.array([random.choice(4, p=p) for p in special.softmax(true_logits, axis=1)])
    logits = rounded(overconfidence * true_logits)

    def loss(temperature):
        return -special.log_softmax(logits / temperature, axis=1)[np.arange(80), labels].mean()

    fit = optimize.minimize_scalar(loss, bounds=(0.05, 20), options={"xatol": 1e-10})
    confidence = special.softmax(logits, axis=1).max(axis=1)
    right = logits.argmax(axis=1) == labels
    count, mean_confidence, accuracy = (
        np.nan_to_num(stats.binned_statistic(confidence, values, statistic, 8, (0, 1)).statistic)
        for values, statistic in ((right, "count"), (confidence, "mean"), (right, "mean"))
    )
    error = np.average(np.abs(accuracy - mean_confidence), weights=count)
    bins = np.stack([count, mean_confidence, accuracy], axis=1)
    return listed(logits=logits, labels=labels, temperature=fit.x, bins=bins, ece=error)


def write(name, cases):
    lines = ",\n".join(json.dumps(case) for case in cases)
    (FOLDER / name).write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    random = np.random.default_rng(0)
    FOLDER.mkdir(exist_ok=True)
    write("head.json", head_cases(random))
    write("calibration.json", [calibration_case(random, factor) for factor in (3.0, 0.4)])
