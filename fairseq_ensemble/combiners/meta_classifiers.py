"""scikit-learn's binary classifiers, trained there and then run as plain tensors, so that no pickle is stored."""

import warnings
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator
    from sklearn.tree._tree import Tree

_FOREST_FLOOR = 1e-4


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
