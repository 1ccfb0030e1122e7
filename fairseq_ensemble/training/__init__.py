"""Making members: presets, bagging, boosting, averaging, distillation and labelling."""
