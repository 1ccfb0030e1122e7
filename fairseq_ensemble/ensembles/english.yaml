format: 1
members:
- openai/whisper-small@973afd24965f72e36ca33b3055d56a652f456b4d
- nvidia/parakeet-tdt-0.6b-v3@541d1f99c6b0c3cd0b11a95167540bb8edefd82b
- ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1
combiner: geometric
combiner_weights:
- 0.07692
- 0.3077
- 0.6154
word_confidence:
- -0.3503
- -0.3304
- -0.131
- -2.378
- -0.1914
- -0.8429
search: consensus
on_demand:
- openai/whisper-small
doubt: 0.5
expected_language: en
normalizer: english
precision: auto
