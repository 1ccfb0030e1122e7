"""Videos with any sound tracks, written by FFmpeg."""

import av
import numpy as np
from scipy.signal import resample_poly

RATE = 16_000
# The suffix, the sound's codec and rate, and the picture's codec.
CONTAINERS = {
    "mp4": ("aac", 48_000, "mpeg4"),
    "mov": ("aac", 44_100, "mpeg4"),
    "mkv": ("flac", 16_000, "mpeg4"),
    "webm": ("libopus", 48_000, "libvpx"),
    "ts": ("mp2", 48_000, "mpeg2video"),
}


def write_video(path, *tracks, default=0):
    """A track is a list of stretches: each its start in seconds, and [samples] or [samples, 2] at 16 kHz."""
    codec, rate, picture_codec = CONTAINERS[path.suffix[1:]]
    seconds = max(start + len(samples) / RATE for track in tracks for start, samples in track)
    with av.open(path, "w") as container:
        picture = container.add_stream(picture_codec, rate=5, width=16, height=16)
        picture.codec_context.thread_count = 1
        layouts = ["mono" if track[0][1].ndim == 1 else "stereo" for track in tracks]
        streams = [container.add_stream(codec, rate=rate, layout=layout) for layout in layouts]
        for index, stream in enumerate(streams):
            stream.disposition = av.stream.Disposition.default if index == default else av.stream.Disposition(0)
        container.start_encoding()
        packets = []
        for number in range(int(5 * seconds) + 1):
            frame = av.VideoFrame.from_ndarray(np.zeros((16, 16, 3), np.uint8))
            frame.pts = number
            packets += picture.encode(frame)
        packets += picture.encode(None)
        for stream, track in zip(streams, tracks, strict=True):
            packets += _encoded(stream, track, rate)
        container.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def _encoded(stream, stretches, rate):
    """An encoder closes gaps, so its packets are moved afterwards."""
    size, parts, shifts, position = stream.codec_context.frame_size, [], [], 0
    for start, samples in stretches:
        part = resample_poly(samples.reshape(len(samples), -1), rate, RATE).astype(np.float32)
        parts.append(np.pad(part, ((0, -len(part) % size + size), (0, 0))))
        shifts.append(((position - size / 2) / rate, start - position / rate))
        position += len(parts[-1])
    frame = av.AudioFrame.from_ndarray(np.concatenate(parts).T.copy(), format="fltp", layout=stream.layout.name)
    frame.rate, frame.pts = rate, 0
    packets = [packet for packet in (*stream.encode(frame), *stream.encode(None)) if packet.size]
    for packet in packets:
        earlier = [shift for since, shift in shifts if packet.pts * packet.time_base >= since]
        packet.pts = packet.dts = packet.pts + round((earlier or [shifts[0][1]])[-1] / packet.time_base)
    return packets
