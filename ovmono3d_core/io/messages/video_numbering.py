"""The picture counters inside H.264 and AV1 packets.

FFmpeg decodes across a missing packet of these codecs without an error, and gives smeared pictures. The
counters show the gap. (Its H.265 decoder reports a missing reference by itself.) Field names are those of
ITU-T H.264 section 7.3 and of the AV1 specification's section 5.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

_START_CODE = re.compile(b"\0\0\1(?=..)", re.DOTALL)
_HEADER_BYTES = 600  # enough for a sequence parameter set with all its scaling lists
_HIGH_PROFILES = (44, 83, 86, 100, 110, 118, 122, 128, 134, 135, 138, 139, 244)
_KEY_FRAME, _SWITCH_FRAME = 0, 3  # in AV1


class _Bits:
    """Reads fields, most significant bit first. Raises `ValueError` past the end."""

    def __init__(self, data: bytes) -> None:
        self._value, self._left = int.from_bytes(data, "big"), 8 * len(data)

    def __call__(self, count: int = 1) -> int:
        self._left -= count
        return (self._value >> self._left) & ((1 << count) - 1)

    def golomb(self) -> int:
        zeros = 0
        while not self():
            zeros += 1
        return (1 << zeros) - 1 + self(zeros)


def _nal_units(packet: bytes) -> Iterator[int]:
    return (match.end() for match in _START_CODE.finditer(packet))


def has_picture(codec: str, packet: bytes) -> bool:
    """False for an H.264 or H.265 packet of parameter sets or other side data alone."""
    if codec not in ("h264", "hevc") or not _START_CODE.search(packet):
        return True
    if codec == "h264":
        return any(1 <= packet[start] & 31 <= 5 for start in _nal_units(packet))
    return any(packet[start] >> 1 < 32 for start in _nal_units(packet))


class H264Numbering:
    def __init__(self) -> None:
        self._bits = self._plane_bits = 0
        self._expected: int | None = None

    def follows(self, packet: bytes) -> bool | None:
        """Whether no reference picture is missing before this packet. None if that cannot be told."""
        for start in _nal_units(packet):
            kind, is_reference = packet[start] & 31, bool(packet[start] & 0x60)
            bits = _Bits(packet[start + 1 : start + _HEADER_BYTES].replace(b"\0\0\3", b"\0\0"))
            if kind == 7:
                self._read_sequence(bits)
            elif kind in (1, 5) and self._bits:
                for _ in ("first_mb_in_slice", "slice_type", "pic_parameter_set_id"):
                    bits.golomb()
                bits(self._plane_bits)
                frame_num, expected = bits(self._bits), self._expected
                self._expected = (frame_num + is_reference) % (1 << self._bits)
                return kind == 5 or expected in (None, frame_num)
        return None

    def _read_sequence(self, bits: _Bits) -> None:
        profile, _, _ = bits(8), bits(16), bits.golomb()
        self._plane_bits = 0
        if profile in _HIGH_PROFILES:
            full_chroma = bits.golomb() == 3
            self._plane_bits = 2 * (full_chroma and bits())
            bits.golomb(), bits.golomb(), bits()  # bit depths, transform bypass
            for matrix in range(bits() * (12 if full_chroma else 8)):
                scale = 8
                for _ in range(bits() * (16 if matrix < 6 else 64)):
                    code = bits.golomb()
                    scale = (scale + ((code + 1) // 2 if code % 2 else -code // 2)) % 256
                    if not scale:
                        break
        self._bits = min(bits.golomb() + 4, 16)


class _Av1Sequence(NamedTuple):
    time_bits: int
    id_bits: int
    screen_content: int  # 2: chosen by each frame
    integer_motion: int  # likewise
    order_bits: int


class Av1Numbering:
    def __init__(self) -> None:
        self._sequence = _Av1Sequence(0, 0, 0, 0, 0)
        self._expected = 0
        self._hidden: set[int] = set()  # pictures that were sent early, to be shown later

    def follows(self, packet: bytes) -> bool | None:
        """Whether this packet shows the picture after the last one's. None if that cannot be told."""
        for kind, bits in _obus(packet):
            if kind == 1:
                self._sequence = _read_av1_sequence(bits)
            elif kind in (3, 6) and self._sequence.order_bits:
                expected = self._expected % (1 << self._sequence.order_bits)
                if bits():  # show_existing_frame
                    sent, self._expected = expected in self._hidden, expected + 1
                    self._hidden.discard(expected)
                    return sent
                frame_type, shown = bits(2), bits()
                order_hint = self._order_hint(bits, frame_type, shown)
                if shown:
                    self._expected = order_hint + 1
                    return frame_type == _KEY_FRAME or order_hint == expected
                self._hidden.add(order_hint)
        return None

    def _order_hint(self, bits: _Bits, frame_type: int, shown: int) -> int:
        sequence = self._sequence
        bits(sequence.time_bits if shown else 1)
        always_resilient = frame_type == _SWITCH_FRAME or (frame_type == _KEY_FRAME and shown)
        bits(1 if always_resilient else 2)  # to disable_cdf_update
        screen_content = bits() if sequence.screen_content == 2 else sequence.screen_content
        bits(screen_content and sequence.integer_motion == 2)
        bits(sequence.id_bits + (frame_type != _SWITCH_FRAME))
        return bits(sequence.order_bits)


def _obus(packet: bytes) -> Iterator[tuple[int, _Bits]]:
    place = 0
    while place < len(packet):
        header, size = packet[place], len(packet)
        place += 2 if header & 4 else 1
        if header & 2:
            size = 0
            for shift, byte in enumerate(packet[place : place + 8]):
                size, place = size | (byte & 127) << 7 * shift, place + 1
                if byte < 128:
                    break
        yield header >> 3 & 15, _Bits(packet[place : place + min(size, _HEADER_BYTES)])
        place += size


def _read_av1_sequence(bits: _Bits) -> _Av1Sequence:
    if bits(5) & 1:  # reduced_still_picture_header
        return _Av1Sequence(0, 0, 0, 0, 0)
    time_bits = delay_bits = 0
    if bits():  # timing_info_present_flag
        if even_interval := bits(65) & 1:
            bits.golomb()
        if bits():  # decoder_model_info_present_flag
            delay_bits, _, time_bits = bits(5) + 1, bits(37), (bits(5) + 1) * (not even_interval)
    display_delay = bits()
    for _ in range(bits(5) + 1):  # operating points
        bits(bits(17) & 31 > 7)  # a tier follows the higher levels
        if delay_bits and bits():
            bits(2 * delay_bits + 1)
        if display_delay and bits():
            bits(4)
    bits(bits(4) + bits(4) + 2)  # the largest width and height
    id_bits = bits() and bits(4) + bits(3) + 3
    if ordered := bits(8) & 1:  # enable_order_hint, after seven tools' flags
        bits(2)
    screen_content = 2 if bits() else bits()
    integer_motion = 2 if not screen_content or bits() else bits()
    return _Av1Sequence(time_bits, id_bits, screen_content, integer_motion, ordered and bits(3) + 1)
