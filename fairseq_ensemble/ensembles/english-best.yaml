format: 1
members:
- openai/whisper-small@973afd24965f72e36ca33b3055d56a652f456b4d
- nvidia/parakeet-tdt-0.6b-v3@541d1f99c6b0c3cd0b11a95167540bb8edefd82b
- ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1
- ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1[speed=0.9]
- ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1[speed=1.1]
lm_path: HuggingFaceTB/SmolLM2-135M@93efa2f097d58c2a74874c7e644dbc9b0cee75a2
combiner: geometric
combiner_weights:
- 0.07692
- 0.3077
- 0.2051
- 0.2051
- 0.2051
word_confidence:
- -0.3556
- -0.281
- -0.06894
- -2.403
- -0.1561
- -0.1268
search: consensus
on_demand:
- openai/whisper-small
doubt: 0.5
expected_language: en
lm_weight: 0.15
word_bonus: 3.0
normalizer: english
precision: auto
