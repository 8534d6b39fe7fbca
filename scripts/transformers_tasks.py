"""The tasks of thaw-finetune as transformers does them: encoding, loading and scoring.

Nothing here runs thaw. check_tasks.py and benchmarks/tasks.py compare thaw with it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import scipy.stats
import seqeval.metrics
import sklearn.metrics
import torch
import transformers

IGNORED = -100
AUTO_CLASSES = {
    "classify": "AutoModelForSequenceClassification",
    "regress": "AutoModelForSequenceClassification",
    "multi-label": "AutoModelForSequenceClassification",
    "tokens": "AutoModelForTokenClassification",
    "causal-lm": "AutoModelForCausalLM",
}
PROBLEM_TYPES = {
    "classify": "single_label_classification",
    "regress": "regression",
    "multi-label": "multi_label_classification",
}


@dataclass
class Example:
    # A list of words for tokens.
    text: Any
    # A name, a score, a list of names, a tag for each word, or nothing.
    label: Any = None
    pair: str | None = None


@dataclass
class Row:
    inputs: dict[str, list[int]]
    target: Any
    # For tokens: the position of each word's first token, if it has one.
    starts: list[int | None] = field(default_factory=list)


@dataclass
class Task:
    name: str
    tokenizer: Any
    labels: list[str]
    max_length: int

    def rows(self, example: Example) -> list[Row]:
        """One, but for a sentence or a plain text that is longer than a row."""
        if self.name == "causal-lm":
            ids = self.tokenizer(example.text, verbose=False).input_ids
            blocks = [ids[i : i + self.max_length] for i in range(0, len(ids) - 1, self.max_length)]
            return [Row({"input_ids": b, "attention_mask": [1] * len(b)}, b) for b in blocks]
        if self.name == "tokens":
            return [self._tagged(example.text[w], example.label[w]) for w in self._windows(example)]
        target = example.label
        if self.name == "classify":
            target = self.labels.index(example.label)
        elif self.name == "multi-label":
            target = [float(label in example.label) for label in self.labels]
        return [Row(dict(self._encode(example.text, example.pair)), target)]

    def _encode(self, *texts: Any, **options: Any) -> Any:
        return self.tokenizer(*texts, truncation=True, max_length=self.max_length, **options)

    def _windows(self, example: Example) -> list[slice]:
        room = self.max_length - self.tokenizer.num_special_tokens_to_add()
        word_ids = self.tokenizer(example.text, is_split_into_words=True, verbose=False).word_ids()
        windows, first, used = [], 0, 0
        for word in range(len(example.text)):
            size = word_ids.count(word)
            if used and used + size > room:
                windows.append(slice(first, word))
                first, used = word, 0
            used += size
        return [*windows, slice(first, None)]

    def _tagged(self, words: list[str], tags: list[str]) -> Row:
        encoding = self._encode(words, is_split_into_words=True)
        word_ids = encoding.word_ids()
        starts = [word_ids.index(w) if w in word_ids else None for w in range(len(words))]
        target = [IGNORED] * len(word_ids)
        for start, tag in zip(starts, tags, strict=True):
            if start is not None:
                target[start] = self.labels.index(tag)
        return Row(dict(encoding), target, starts)

    def batch(self, rows: Sequence[Row]) -> dict[str, torch.Tensor]:
        """Padded on the right, to the longest."""

        def padded(lists: list[list[int]], fill: int) -> torch.Tensor:
            length = max(map(len, lists))
            return torch.tensor([each + [fill] * (length - len(each)) for each in lists])

        fills = {"input_ids": self.tokenizer.pad_token_id or 0}
        batch = {
            k: padded([row.inputs[k] for row in rows], fills.get(k, 0)) for k in rows[0].inputs
        }
        targets = [row.target for row in rows]
        for_tokens = self.name in ("tokens", "causal-lm")
        return batch | {"labels": padded(targets, IGNORED) if for_tokens else torch.tensor(targets)}

    def outputs(self, model: Any, rows: list[Row]) -> list[torch.Tensor]:
        """The logits of each row. For causal-lm, the loss of each token."""
        order = sorted(range(len(rows)), key=lambda index: len(rows[index].inputs["input_ids"]))
        size = 8 if self.name == "causal-lm" else 32
        outputs = {}
        with torch.inference_mode():
            for indices in (order[first : first + size] for first in range(0, len(order), size)):
                batch = self.batch([rows[index] for index in indices])
                labels = batch.pop("labels")
                for index, logits, ids in zip(
                    indices, model.eval()(**batch).logits, labels, strict=True
                ):
                    if self.name == "causal-lm":
                        losses = torch.nn.functional.cross_entropy(
                            logits[:-1], ids[1:], reduction="none"
                        )
                        logits = losses[ids[1:] != IGNORED]
                    outputs[index] = logits.double()
        return [outputs[index] for index in range(len(rows))]

    def answers(self, model: Any, examples: Sequence[Example]) -> list[Any]:
        """For each example: the probabilities, the score, the tags, or the losses of its tokens."""
        groups = [self.rows(example) for example in examples]
        outputs = iter(self.outputs(model, [row for group in groups for row in group]))
        return [self._answer(group, [next(outputs) for _ in group]) for group in groups]

    def _answer(self, rows: list[Row], outputs: list[torch.Tensor]) -> Any:
        if self.name == "causal-lm":
            return torch.cat(outputs)
        if self.name == "tokens":
            return [
                "O" if start is None else self.labels[int(logits[start].argmax())]
                for row, logits in zip(rows, outputs, strict=True)
                for start in row.starts
            ]
        if self.name == "regress":
            return float(outputs[0])
        probabilities = outputs[0].softmax(0) if self.name == "classify" else outputs[0].sigmoid()
        return dict(zip(self.labels, probabilities.tolist(), strict=True))

    def metrics(self, examples: Sequence[Example], answers: list[Any]) -> dict[str, float]:
        """By the names of metrics.json, the main one first."""
        truths = [example.label for example in examples]
        if self.name == "causal-lm":
            loss = float(torch.cat(answers).mean())
            return {"test_loss": loss, "test_perplexity": math.exp(loss)}
        if self.name == "tokens":
            return {"test_f1": seqeval.metrics.f1_score(truths, answers, zero_division=0)}
        if self.name == "regress":
            return {
                "test_spearman": scipy.stats.spearmanr(truths, answers).statistic,
                "test_pearson": scipy.stats.pearsonr(truths, answers).statistic,
                "test_rmse": sklearn.metrics.root_mean_squared_error(truths, answers),
            }
        if self.name == "classify":
            chosen = [max(answer, key=answer.get) for answer in answers]
            return {
                "test_accuracy": sklearn.metrics.accuracy_score(truths, chosen),
                "test_macro_f1": sklearn.metrics.f1_score(truths, chosen, average="macro"),
            }
        right = [[label in truth for label in self.labels] for truth in truths]
        given = [[answer[label] > 0.5 for label in self.labels] for answer in answers]
        return {"test_f1": sklearn.metrics.f1_score(right, given, average="micro")}


def load_trained(task: str, folder: Path) -> tuple[Task, Any]:
    """As a user would, with no options. A weight that is missing or left over is an error."""
    auto_class = getattr(transformers, AUTO_CLASSES[task])
    model, report = auto_class.from_pretrained(folder, output_loading_info=True)
    if any(report.values()):
        raise ValueError(f"{folder}: the weights do not fit the model: {report}")
    if task in PROBLEM_TYPES and model.config.problem_type != PROBLEM_TYPES[task]:
        raise ValueError(f"{folder}: the problem_type is {model.config.problem_type}")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    labels = [label for _, label in sorted(model.config.id2label.items())]
    return Task(task, tokenizer, labels, tokenizer.model_max_length), model
