format: 1
members:
- openai/whisper-small.en@e8727524f962ee844a7319d92be39ac1bd25655a
- nvidia/parakeet-ctc-0.6b@ad09ba1cc62743fbc9814de5d2016fca9096485a
combiner: reliable
combiner_weights: [0.6, 0.4]
precision: int8
normalizer: english
