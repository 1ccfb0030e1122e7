"""Stacked generalisation (Wolpert, 1992), over a few candidates so that it scales to any vocabulary.

The meta-classifiers are trained by scikit-learn and then run as plain tensors, so that no pickle is stored.
"""

import math
import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ..support.errors import EnsembleError
from ..support.registry import require_at_least
from .base import register_combiner
from .calibrated import Calibrated, fit_scales
from .fit_data import FitData

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.tree._tree import Tree

_MAX_TRAINING_CANDIDATES = 150_000
_LOG_FLOOR = -12.0  # of a member's log-probability as a feature
_FOREST_FLOOR = 1e-4  # of a forest's probability, which can be 0


@register_combiner("stacking")
class Stacking(Calibrated):
    """A meta-classifier judges each member's best few tokens."""

    @dataclass
    class Config(Calibrated.Config):
        model: Literal["logistic", "network", "random_forest", "gradient_boosting"] = "logistic"
        top_k: int = 3

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, top_k=1)

    def learn(self, data: FitData) -> None:
        inputs, labels = [], []
        # Members mostly agree, so a sample has only a few more candidates than top_k.
        for batch in data.sample(_MAX_TRAINING_CANDIDATES // (self.config.top_k + 1)):
            columns, is_first, features = _candidate_features(batch.top_log_probs, self.config.top_k)
            inputs.append(features[is_first])
            labels.append((batch.top_tokens.gather(1, columns) == batch.targets[:, None])[is_first])
        is_true = torch.cat(labels)
        if is_true.all() or not is_true.any():
            raise EnsembleError("Stacking needs both right and wrong candidates. Fit on more data, or raise top_k.")
        classifier = train_classifier(self.config.model, torch.cat(inputs).numpy(), is_true.numpy())
        self.remember(**export_classifier(self.config.model, classifier))

    def _terms(self, log_probs: Tensor) -> Tensor:
        """The plain average, and the same with the meta-classifier's score for each candidate."""
        average = log_probs.logsumexp(0) - math.log(len(log_probs))
        columns, is_first, features = _candidate_features(log_probs, self.config.top_k)
        meta_scores = predict_log_probs(self.config.model, dict(self.named_buffers()), features.flatten(0, 1))
        meta_scores = meta_scores.view_as(columns)
        # The candidates keep their joint probability, so that no other token overtakes them.
        mass = average.gather(1, columns).masked_fill(~is_first, -math.inf).logsumexp(1, keepdim=True)
        meta_scores = meta_scores - meta_scores.masked_fill(~is_first, -math.inf).logsumexp(1, keepdim=True) + mass
        return torch.stack([average, average.scatter(1, columns, meta_scores)])

    def calibrate(self, held_out: FitData) -> None:
        """A meta-classifier that does not hold up on unseen utterances gets a small share, and the average the rest."""
        scales = fit_scales(self._terms, held_out, [0.5, 0.5])
        self.remember(sharpness=scales.sum(), meta_share=scales[1] / scales.sum())

    def scores(self, log_probs: Tensor) -> Tensor:
        average, rescored = self._terms(log_probs)
        return average.lerp(rescored, getattr(self, "meta_share", 1.0))


def _candidate_features(log_probs: Tensor, top_k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The union of the members' top tokens: their columns [rows, candidates], whether each is the first mention of
    its token, and the meta-classifier's input [rows, candidates, features]."""
    top_values, top_columns = log_probs.topk(min(top_k, log_probs.size(2)))
    columns = top_columns.transpose(0, 1).flatten(1)
    is_first = ~(columns[:, :, None] == columns[:, None]).tril(-1).any(2)
    scores = log_probs.gather(2, columns.expand(len(log_probs), -1, -1))  # [members, rows, candidates]
    ranks = 1 + (top_values[:, :, None] > scores[..., None]).sum(3)
    mean = scores.exp().mean(0, keepdim=True)
    per_member = [
        scores.exp(),
        scores.clamp_min(_LOG_FLOOR) / 4,
        1 / ranks,
        top_values[..., :1].exp().expand_as(scores),
    ]
    pooled = [mean, mean.logit(math.exp(_LOG_FLOOR)) / 4, mean - mean.amax(2, keepdim=True)]
    return columns, is_first, torch.cat([*per_member, *pooled]).permute(1, 2, 0)


def train_classifier(kind: str, inputs: np.ndarray, labels: np.ndarray) -> "BaseEstimator":
    """Train a binary classifier of this kind on inputs [samples, features]."""
    from sklearn import ensemble, exceptions, linear_model, neural_network

    classifier = {
        "logistic": lambda: linear_model.LogisticRegression(max_iter=300),
        "network": lambda: neural_network.MLPClassifier(
            (32,), alpha=1e-2, batch_size=min(512, len(inputs)), learning_rate_init=3e-3, max_iter=40, random_state=0
        ),
        "random_forest": lambda: ensemble.RandomForestClassifier(
            50, max_depth=10, min_samples_leaf=20, max_samples=min(len(inputs), 30_000), random_state=0
        ),
        "gradient_boosting": lambda: ensemble.GradientBoostingClassifier(
            init="zero", max_depth=4, min_samples_leaf=20, max_features="sqrt", subsample=0.5, random_state=0
        ),
    }[kind]()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", exceptions.ConvergenceWarning)  # the iteration limits are deliberate
        return classifier.fit(inputs, labels)


def export_classifier(kind: str, classifier: "BaseEstimator") -> dict[str, Tensor]:
    """Convert a trained classifier to the tensors that `predict_log_probs` takes."""
    if kind == "logistic":
        arrays = {"output_weight": classifier.coef_[0], "output_bias": classifier.intercept_}
    elif kind == "network":
        (hidden, output), (hidden_bias, output_bias) = classifier.coefs_, classifier.intercepts_
        arrays = {"hidden_weight": hidden, "hidden_bias": hidden_bias}
        arrays |= {"output_weight": output[:, 0], "output_bias": output_bias}
    elif kind == "random_forest":
        trees = [estimator.tree_ for estimator in classifier.estimators_]
        return _export_trees(trees, [tree.value[:, 0, 1] / tree.value[:, 0].sum(1) / len(trees) for tree in trees])
    else:
        trees = [estimator.tree_ for estimator in classifier.estimators_[:, 0]]
        return _export_trees(trees, [classifier.learning_rate * tree.value[:, 0, 0] for tree in trees])
    return {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}


def predict_log_probs(kind: str, model: dict[str, Tensor], inputs: Tensor) -> Tensor:
    """The log-probability of the positive class, for inputs [samples, features]."""
    if kind == "random_forest":
        return _sum_leaves(model, inputs).clamp_min(_FOREST_FLOOR).log()
    if kind == "gradient_boosting":
        return logsigmoid(_sum_leaves(model, inputs))
    if kind == "network":
        inputs = (inputs @ model["hidden_weight"] + model["hidden_bias"]).relu()
    return logsigmoid(inputs @ model["output_weight"] + model["output_bias"])


def _export_trees(trees: list["Tree"], leaf_values: list[np.ndarray]) -> dict[str, Tensor]:
    """All the trees' nodes in one list. A leaf is its own child, so every walk can take the same number of steps."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees)])[:-1]
    children = []
    for root, tree in zip(roots, trees, strict=True):
        pairs = np.stack([tree.children_left, tree.children_right], axis=1)
        children.append(root + np.where(pairs < 0, np.arange(tree.node_count)[:, None], pairs))
    return {
        "tree_roots": torch.tensor(roots),
        "tree_levels": torch.arange(max(tree.max_depth for tree in trees)),
        "tree_children": torch.tensor(np.concatenate(children)),
        "tree_features": torch.tensor(np.concatenate([tree.feature.clip(0) for tree in trees])),
        "tree_thresholds": torch.tensor(np.concatenate([tree.threshold for tree in trees])),
        "tree_values": torch.tensor(np.concatenate(leaf_values), dtype=torch.float32),
    }


def _sum_leaves(model: dict[str, Tensor], inputs: Tensor) -> Tensor:
    nodes = model["tree_roots"].expand(len(inputs), -1)
    for _ in range(len(model["tree_levels"])):
        goes_right = inputs.gather(1, model["tree_features"].take(nodes)) > model["tree_thresholds"].take(nodes)
        nodes = model["tree_children"].take(2 * nodes + goes_right)
    return model["tree_values"].take(nodes).sum(1)
