"""Random answers to each of the trainer's tasks, scored by seqeval, scikit-learn and SciPy."""

import json
import random
from pathlib import Path

from scipy.stats import pearsonr, spearmanr
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

OUT = Path(__file__).absolute().parents[1] / "fixtures/task_metrics.json"
ROWS = 60


def noisy(values, draw):
    return [draw() if random.random() < 0.3 else value for value in values]


def classify():
    # No row has the class 3 or 4, and no answer the class 4.
    right = [random.randrange(3) for _ in range(ROWS)]
    given = noisy(right, lambda: random.randrange(4))
    metrics = {
        "accuracy": sklearn.accuracy_score(right, given),
        "macro_f1": sklearn.f1_score(right, given, average="macro", zero_division=0),
    }
    return {"right": right, "given": given, "metrics": metrics}


def regress():
    right = [random.randrange(10) / 2 for _ in range(ROWS)]
    given = [round(value + random.gauss(0, 1), 1) for value in right]
    metrics = {"spearman": spearmanr(right, given)[0], "pearson": pearsonr(right, given)[0]}
    return {"right": right, "given": given, "metrics": metrics}


def multi_label():
    right = [[random.random() < share for share in (0.5, 0.3, 0.2, 0.1, 0)] for _ in range(ROWS)]
    given = [noisy(row[:4], lambda: random.random() < 0.4) + [False] for row in right]
    precision, recall, f1, _ = sklearn.precision_recall_fscore_support(
        right, given, average="micro"
    )
    macro_f1 = sklearn.f1_score(right, given, average="macro", zero_division=0)
    return {
        "right": [[label for label, applies in enumerate(row) if applies] for row in right],
        "given": [[label for label, applies in enumerate(row) if applies] for row in given],
        "metrics": {"f1": f1, "precision": precision, "recall": recall, "macro_f1": macro_f1},
    }


def tokens(marks):
    """Tags in any order, so that most sequences break their scheme."""
    tags = ["O"] * len(marks) + [f"{m}-{kind}" for m in marks for kind in ("PER", "creative-work")]
    right = [random.choices(tags, k=random.randint(1, 9)) for _ in range(ROWS)]
    given = [noisy(sentence, lambda: random.choice(tags)) for sentence in right]
    metrics = {
        "f1": seqeval.f1_score(right, given),
        "precision": seqeval.precision_score(right, given),
        "recall": seqeval.recall_score(right, given),
    }
    return {
        "right": [" ".join(sentence) for sentence in right],
        "given": [" ".join(sentence) for sentence in given],
        "metrics": metrics,
    }


if __name__ == "__main__":
    random.seed(0)
    cases = {"classify": classify(), "regress": regress(), "multi-label": multi_label()}
    cases["tokens"] = [tokens(marks) for marks in ("I", "BI", "BIES")]
    OUT.write_text(json.dumps(cases, separators=(",", ":")) + "\n", "utf-8")
