"""Making members: presets, bagging, boosting, averaging and distillation."""
