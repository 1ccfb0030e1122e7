# @package _global_
task:
  feature: group_delay
