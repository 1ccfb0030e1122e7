# @package _global_
task:
  data: ${env:LIBRISPEECH_DATA}/char
