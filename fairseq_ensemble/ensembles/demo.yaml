format: 1
members:
- built-in/mel.pt
- built-in/mfcc.pt
- built-in/gammatone.pt
- built-in/cqt.pt
- built-in/group_delay.pt
precision: auto
max_source_positions: 700 # they never heard an utterance of more than 7 s
