"""Members from fairseq checkpoints. This package imports fairseq, so it is imported only when one is opened."""

from .speech import SpeechCheckpoint, Wav2VecCtcCheckpoint, WaveformCheckpoint
from .text import LanguageModelCheckpoint, TextCheckpoint

# In the order in which they are asked, so the general ones come last.
KINDS = (Wav2VecCtcCheckpoint, WaveformCheckpoint, SpeechCheckpoint, LanguageModelCheckpoint, TextCheckpoint)
