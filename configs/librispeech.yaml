# @package _group_
# One member of the thesis's experiment, for fairseq-hydra-train. Choose it with feature=... vocabulary=...,
# and set LIBRISPEECH_DATA to the folder that holds one prepared folder for each vocabulary.

defaults:
  - feature: mel
  - vocabulary: unigram

common:
  fp16: true
  log_format: json
  log_interval: 100

task:
  _name: ensemble_speech_to_text
  spec_augment: ld

model:
  _name: asr_transformer

criterion:
  _name: label_smoothed_cross_entropy
  label_smoothing: 0.1

# An update has about 230 utterances, as in the thesis: 8 batches of 36,000 frames, divided among the GPUs.
dataset:
  train_subset: train-clean-100,train-clean-360,train-other-500
  valid_subset: dev-clean
  max_tokens: 36000
  num_workers: 4

optimization:
  update_freq: [8]
  max_update: 150000  # about 125 passes
  lr: [0.002]
  clip_norm: 10.0

optimizer:
  _name: adam
  adam_betas: (0.9,0.98)

lr_scheduler:
  _name: inverse_sqrt
  warmup_updates: 10000

checkpoint:
  keep_last_epochs: 10
