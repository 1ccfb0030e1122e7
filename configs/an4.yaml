# @package _group_
# One AN4 member, for fairseq-hydra-train. examples/an4.py supplies the paths, the feature and the seed.

common:
  log_format: json
  log_interval: 100

task:
  _name: ensemble_speech_to_text
  data: ???
  feature: mel
  speed_perturb: 0.85,0.9,0.95,1.0,1.05,1.1,1.15
  spec_augment: 2,24,4,15,0.08

model:
  _name: asr_transformer_tiny
  conv_layers: 3  # 80 ms a position, which is enough for whole words but not for characters

criterion:
  _name: label_smoothed_cross_entropy_with_ctc
  label_smoothing: 0.1
  ctc_weight: 2.0

dataset:
  max_tokens: 4000
  valid_subset: dev
  validate_interval: 10
  required_batch_size_multiple: 1
  num_workers: 0

optimization:
  max_update: 9000
  lr: [0.002]
  clip_norm: 5.0

optimizer:
  _name: adam
  adam_betas: (0.9,0.98)
  weight_decay: 0.1

lr_scheduler:
  _name: polynomial_decay
  warmup_updates: 300
  total_num_update: ${optimization.max_update}

checkpoint:
  save_interval: 10
  no_epoch_checkpoints: true

distributed_training:
  distributed_world_size: 1
