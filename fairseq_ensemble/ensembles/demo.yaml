format: 1
members:
- ../demo_data/members/mel.pt
- ../demo_data/members/mfcc.pt
- ../demo_data/members/gammatone.pt
- ../demo_data/members/cqt.pt
- ../demo_data/members/group_delay.pt
precision: auto
max_source_positions: 700 # they never heard an utterance of more than 7 s
