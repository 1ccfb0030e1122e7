"""A denoiser as a view. The model hears each recording twice, as it is and denoised:

fairseq-ensemble transcribe --path "$MODEL:$MODEL[audio=examples/my_view.py:denoise]" talk.wav
"""

import numpy as np
from scipy.signal import istft, stft


def denoise(samples, sample_rate):
    """Spectral subtraction, which takes each frequency's quietest fifth of the recording for its noise."""
    window = min(len(samples), round(0.032 * sample_rate))
    *_, spectrum = stft(samples, nperseg=window)
    power = np.abs(spectrum) ** 2 + 1e-12
    noise = 4 * np.quantile(power, 0.2, axis=1, keepdims=True)  # the mean of noise is about 4 times that quantile
    gain = np.sqrt((1 - noise / power).clip(min=0.1))  # a floor leaves less of a warble
    return istft(gain * spectrum, nperseg=window)[1][: len(samples)]
