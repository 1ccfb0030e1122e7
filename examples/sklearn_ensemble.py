"""Combiners and diversity measures on scikit-learn's classifiers. fairseq is never imported.

python examples/sklearn_ensemble.py
"""

import numpy as np
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.naive_bayes import GaussianNB

from fairseq_ensemble import FitData, build_combiner
from fairseq_ensemble.analysis import diversity_of_probabilities

images, digits = load_digits(return_X_y=True)
train_x, rest_x, train_y, rest_y = train_test_split(images, digits, train_size=300, random_state=0)
dev_x, test_x, dev_y, test_y = train_test_split(rest_x, rest_y, train_size=0.5, random_state=0)
members = [LogisticRegression(max_iter=2000), GaussianNB(), RandomForestClassifier(30, random_state=0)]
for member in members:
    member.fit(train_x, train_y)
    print(f"{type(member).__name__:<24}{1 - member.score(test_x, test_y):7.1%} errors")


def profile(inputs):
    """[members, samples, classes]. Combiners accept the log of a zero probability."""
    with np.errstate(divide="ignore"):
        return np.log([member.predict_proba(inputs) for member in members])


held_out = FitData.from_log_probs(profile(dev_x), dev_y)
for name in ("average", "vote", "weighted", "decision_template", "stacking"):
    combiner = build_combiner(name)
    if combiner.needs_fitting():
        combiner.fit(held_out)
    print(f"{name:<24}{np.mean(combiner(profile(test_x)).argmax(1).numpy() != test_y):7.1%} errors")

diversity = diversity_of_probabilities(profile(test_x), test_y)
print(f"disagreement {diversity.disagreement:.3f}, Yule's Q {diversity.yule_q:.3f}")
