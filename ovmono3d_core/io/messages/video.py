"""Topics that carry a video stream, one packet in each message. The node and bags share this."""

import re
import threading
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ovmono3d_core.errors import InputError
from ovmono3d_core.io.messages.video_numbering import Av1Numbering, H264Numbering, has_picture
from ovmono3d_core.limits import MAX_PIXELS

VIDEO_TYPES = ("foxglove_msgs/msg/CompressedVideo", "ffmpeg_image_transport_msgs/msg/FFMPEGPacket")

# Senders name the codec ("h264") or their encoder ("libx264", "hevc_nvenc", "libaom-av1").
_DECODERS = {"h264": r"[hx]\.?264|\bavc", "hevc": r"[hx]\.?265|hevc", "libdav1d": "av1"}
_NUMBERINGS = {"h264": H264Numbering, "libdav1d": Av1Numbering}
_MOST_DELAYED = 32  # pictures that a decoder may hold back; H.264 and H.265 allow 16
# Gaps between stamps, in usual gaps, that mean lost packets. A stream's own numbers are trusted until they
# could have wrapped, so that a camera which skips a picture before its encoder loses nothing more.
_GAP_IF_NUMBERED, _GAP_OTHERWISE = 15, 1.75
_FEWEST_GAPS = 5  # before the usual one is known: a stream often starts with a burst
_converters = threading.local()  # setting one up takes longer than converting a picture


class Header(NamedTuple):
    stamp: Any
    frame_id: str


class VideoImage:
    """A decoded picture, with the `header` of its own packet. `decode_image` gives its pixels."""

    def __init__(self, header: Header, frame: Any) -> None:
        self.header, self.width, self.height, self._frame = header, frame.width, frame.height, frame

    def rgb(self) -> np.ndarray:
        from av.video.reformatter import VideoReformatter

        if not hasattr(_converters, "own"):
            _converters.own = VideoReformatter()
        # PyAV 16 heeds the stream's colour space only if another is asked for, which RGB then ignores.
        colours = {"src_color_range": self._frame.color_range, "dst_colorspace": "itu601"}
        frame = _converters.own.reformat(self._frame, format="rgb24", **colours)
        return np.ascontiguousarray(frame.to_ndarray())


def header_of(message: Any) -> Header:
    """The header of any image message. CompressedVideo has a header's fields, but no header."""
    if hasattr(message, "timestamp"):
        return Header(message.timestamp, message.frame_id)
    return Header(message.header.stamp, message.header.frame_id)


def is_video(message: Any) -> bool:
    """Whether an image message is a packet of a video stream."""
    if hasattr(message, "timestamp") or hasattr(message, "pts"):
        return True
    return bool(_decoder_name(getattr(message, "format", "")))


def _decoder_name(format_name: str) -> str:
    return next((name for name, words in _DECODERS.items() if re.search(words, format_name.lower())), "")


class VideoDecoder:
    """Turns one topic's messages into images. Give it every message, in the order of arrival.

    After a lost or damaged packet, and at the start, it gives nothing until the next key frame.

    Attributes:
        lost: How many of the packets that arrived gave no picture.
    """

    def __init__(self) -> None:
        self.lost = 0
        self._name, self._count, self._side_data = "", 0, b""
        self._headers: dict[int, Header] = {}  # of the packets whose pictures are still in the decoder
        self._gaps: deque[float] = deque(maxlen=15)
        self._seconds: float | None = None

    def __call__(self, message: Any) -> list[Any]:
        """The images that this message completes: itself, if it is a whole picture, or `VideoImage`s.

        Raises:
            InputError: The codec is not one that is read.
        """
        if not is_video(message):
            return [message]
        format_name = message.format if hasattr(message, "format") else message.encoding
        name, packet = _decoder_name(format_name), bytes(message.data)
        if not name:
            raise InputError(f"the video format {format_name!r:.60} is not H.264, H.265 or AV1")
        images = self._open(name) if name != self._name else []
        if not has_picture(name, packet):
            self._side_data = (self._side_data + packet)[-(2**16) :]
            return images
        packet, self._side_data, header = self._side_data + packet, b"", header_of(message)
        if not self._follows(packet, header.stamp.sec + header.stamp.nanosec / 1e9):
            images += self.flush()
        return images + self._decode(packet, header)

    def flush(self) -> list[VideoImage]:
        """The pictures that the decoder still holds. Call it at the end of a recording."""
        import av

        if not self._name:
            return []
        try:
            images = self._images(self._codec.decode(None))
        except av.FFmpegError:
            images = []
        self._codec.flush_buffers()
        self.lost, self._headers, self._needs_key_frame = self.lost + len(self._headers), {}, True
        return images

    def _open(self, name: str) -> list[VideoImage]:
        import av  # only video topics pay for loading FFmpeg

        images = self.flush()
        self._codec: Any = av.CodecContext.create(name, "r")
        self._codec.thread_type = "SLICE"  # threads by frame would delay every picture
        own = {"max_frame_delay": "1"} if name == "libdav1d" else {"err_detect": "explode"}
        self._codec.options = {"max_pixels": str(MAX_PIXELS), **own}
        self._numbering: Any = _NUMBERINGS[name]() if name in _NUMBERINGS else None
        self._name, self._needs_key_frame = name, True
        return images

    def _follows(self, packet: bytes, seconds: float) -> bool:
        try:
            follows = self._numbering.follows(packet) if self._numbering else True
        except ValueError:  # a header that is cut short
            return False
        gap = abs(seconds - (self._seconds or seconds))
        usual = sum(self._gaps) / len(self._gaps) if len(self._gaps) >= _FEWEST_GAPS else np.inf
        self._gaps.extend([gap] * (gap > 0))
        self._seconds = seconds
        return follows is not False and gap < usual * (_GAP_IF_NUMBERED if follows else _GAP_OTHERWISE)

    def _decode(self, data: bytes, header: Header) -> list[VideoImage]:
        import av

        packet = av.Packet(len(data))  # with the padding that FFmpeg may read
        packet.update(data)
        packet.pts = self._count = self._count + 1
        self._headers[self._count] = header
        self.lost += self._headers.pop(self._count - _MOST_DELAYED, None) is not None
        try:
            return self._images(self._codec.decode(packet)) if data else self.flush()
        except av.FFmpegError:
            del self._headers[self._count]
            self.lost += 1
            return self.flush()

    def _images(self, frames: list[Any]) -> list[VideoImage]:
        images = []
        for frame in frames:
            if frame.key_frame:  # all that was sent before it has been shown by now, or never will be
                skipped = [number for number in self._headers if number < frame.pts]
                self.lost += len(skipped)
                for number in skipped:
                    del self._headers[number]
            # H.264's decoder waits by itself, and also knows streams that refresh without key frames.
            recovered = frame.key_frame or self._name == "h264" or not self._needs_key_frame
            self._needs_key_frame = frame.is_corrupt or not recovered
            if not self._needs_key_frame and frame.pts in self._headers:
                images.append(VideoImage(self._headers.pop(frame.pts), frame))
        return images
