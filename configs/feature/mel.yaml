# @package _global_
task:
  feature: mel
