"""Making members: bagging, boosting and averaging."""
