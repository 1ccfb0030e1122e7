format: 1
members:
- openai/whisper-small.en@e8727524f962ee844a7319d92be39ac1bd25655a
- nvidia/parakeet-ctc-0.6b@ad09ba1cc62743fbc9814de5d2016fca9096485a
combiner: reliable
precision: int8
normalizer: english
combiner_weights:
- 0.6
- 0.4
word_confidence:
- -0.5333
- -0.1832
- -0.3067
- -2.721
- -0.6652
- 2.266
selector: rescore
selector_options:
  reliability: 'true'
