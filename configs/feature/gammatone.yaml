# @package _global_
task:
  feature: gammatone
