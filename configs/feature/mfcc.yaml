# @package _global_
task:
  feature: mfcc
