# @package _global_
task:
  data: ${data_root}/unigram
