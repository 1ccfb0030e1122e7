# @package _global_
task:
  feature: cqt
