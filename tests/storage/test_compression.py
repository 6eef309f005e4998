import bz2
import functools
import gzip
import io
import lzma
import random
import struct
import sys
import warnings
import zlib
from itertools import islice, pairwise

import numpy as np
import pytest
import zstandard

from hf_reshard.errors import DataError, ReshardWarning
from hf_reshard.storage import compression, frames, seek_points
from hf_reshard.storage.cells import CELL, PIECE
from hf_reshard.storage.codecs import codec_of, history_bytes
from hf_reshard.storage.compression import build_seek_points, restart, segments
from hf_reshard.storage.files import SHIFT, Access
from hf_reshard.storage.frames import frame_size
from hf_reshard.storage.index import forget
from hf_reshard.storage.listing import list_files
from hf_reshard.storage.meter import traffic

SKIPPABLE = struct.pack("<II", 0x184D2A50, 5) + b"notes"


@functools.cache
def text(size):
    rng = np.random.default_rng(size)
    words = rng.integers(97, 123, (3000, 8), dtype=np.uint8)
    words[:, -1] = 32
    words[::20, -1] = 10
    return words[rng.integers(0, len(words), size // 8)].tobytes()


def framed(compress, data, size, between=b""):
    return between.join(compress(data[at : at + size]) for at in range(0, len(data), size))


def gz(data):
    return gzip.compress(data, 1, mtime=0)


def named_member(data, name="a-name-that-a-cell-boundary-may-cut" * 20):
    buffer = io.BytesIO()
    with gzip.GzipFile(name, "wb", 1, buffer, mtime=0) as stream:
        stream.write(data)
    return buffer.getvalue()


def bgzf(data):
    body = zlib.compress(data, 1, wbits=-15)
    header = b"\x1f\x8b\x08\x04\0\0\0\0\0\xff\x06\0BC\x02\0" + struct.pack("<H", len(body) + 25)
    return header + body + struct.pack("<II", zlib.crc32(data), len(data))


WRITERS = {
    "gzip": gz,
    "gzip-long-members": lambda data: framed(gz, data, 900_000, b"\0" * 7) + b"\0" * 70_000,
    "gzip-short-members": lambda data: framed(named_member, data, 2_000),
    "gzip-stored": lambda data: gzip.compress(data, 0),
    "bgzf": lambda data: framed(bgzf, data, 60_000) + bgzf(b""),
    "zstd": zstandard.compress,
    "zstd-frames": lambda data: SKIPPABLE + framed(zstandard.compress, data, 300_000, SKIPPABLE) + SKIPPABLE,
    "bz2-streams": lambda data: framed(lambda part: bz2.compress(part, 1), data, 350_000),
    "xz-streams": lambda data: framed(lambda part: lzma.compress(part, preset=0), data, 500_000, b"\0" * 4),
}


def save(tmp_path, data):
    (tmp_path / "data").write_bytes(data)
    return list_files([str(tmp_path / "data")], Access())[0], codec_of(data[:10])


def check_positions(whole, file):
    assert all(s.data and s.hi - s.lo >= len(s.data) for s in whole)
    assert all(b.lo > a.hi and b.offset == a.offset + len(a.data) for a, b in pairwise(whole))
    assert whole[-1].hi < file.size << SHIFT


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(compression, "_SHORT_SKIP", 0)
    monkeypatch.setattr(seek_points, "_LONG_MEMBER", 200_000)
    monkeypatch.setattr(seek_points, "_POINT_SPACING", 40_000)


@pytest.mark.parametrize("kind", WRITERS)
def test_any_start_gives_the_same_segments_with_or_without_an_index(tmp_path, index, small_limits, kind):
    data = text(1_200_000 if kind[:2] in ("bz", "xz") else 2_500_000)
    file, codec = save(tmp_path, WRITERS[kind](data))
    whole = list(segments(file, codec, index))
    assert b"".join(s.data for s in whole) == data
    check_positions(whole, file)
    rng = random.Random(0)
    starts = [rng.randrange(file.size << SHIFT) for _ in range(3)] + [whole[-1].hi, whole[-1].hi + 1, whole[-2].lo]
    for indexed in (False, True):
        if indexed:
            build_seek_points(file, codec, index)
        for start in starts:
            found = list(segments(file, codec, index, start, start, read_size=rng.choice([10_007, 1 << 20])))
            expected = [s for s in whole if s.hi >= start]
            assert [s[: 3 + indexed] for s in found] == [s[: 3 + indexed] for s in expected]
        assert next(segments(file, codec, index, whole[-2].lo, offsets=True)) == whole[-2]


def test_a_gzip_block_may_start_at_any_bit(tmp_path, index, small_limits):
    file, codec = save(tmp_path, gz(text(8_000_000)))
    build_seek_points(file, codec, index)
    bits = set()
    for segment in segments(file, codec, index):
        assert next(segments(file, codec, index, segment.lo, segment.lo)) == segment
        bits.add(seek_points.seek_point(file, index, segment.lo >> SHIFT).point.bits)
    assert bits == set(range(8))


@pytest.mark.parametrize(("kind", "indexed", "bound"), [("gzip", True, 1.5), ("zstd-frames", False, 1.3)])
def test_eight_shares_read_the_file_about_once(tmp_path, index, kind, indexed, bound):
    data = text(32_000_000)
    file, codec = save(tmp_path, WRITERS[kind](data))
    if indexed:
        build_seek_points(file, codec, index)
        built = traffic().bytes
        build_seek_points(file, codec, index)
        assert traffic().bytes == built
    before, parts = traffic().bytes, []
    for start, stop in pairwise((file.size << SHIFT) * rank // 8 for rank in range(9)):
        assert 0 <= (start >> SHIFT) - restart(file, codec, index, start) < 1_000_000
        for segment in segments(file, codec, index, start, stop):
            if segment.hi >= stop:
                break
            parts.append(segment.data)
    assert b"".join(parts) == data
    assert traffic().bytes - before < bound * file.size


@pytest.mark.parametrize("compress", [zstandard.compress, gz])
def test_a_cell_that_swells_comes_in_pieces(tmp_path, index, small_limits, compress):
    data = text(1_000_000) + b"\n" * (3 * PIECE) + text(600_000)
    file, codec = save(tmp_path, compress(data))
    whole = list(segments(file, codec, index))
    assert b"".join(s.data for s in whole) == data
    assert max(len(s.data) for s in whole) == PIECE
    check_positions(whole, file)
    build_seek_points(file, codec, index)
    for number, segment in enumerate(whole):
        assert list(islice(segments(file, codec, index, segment.lo), 2)) == whole[number : number + 2]


def test_a_member_may_end_anywhere_around_a_cell_boundary(tmp_path, index):
    size = len(named_member(text(8_000), ""))
    for gap in range(-12, 30):
        first = named_member(text(8_000), "n" * (CELL - gap - size - 1))
        file, codec = save(tmp_path, first + named_member(b"last\n", "name.jsonl"))
        assert b"".join(s.data for s in segments(file, codec, index)) == text(8_000) + b"last\n"


def test_a_magic_number_inside_the_data_is_not_a_frame(tmp_path, index, small_limits):
    data = (text(40_000) + gz(b"decoy")) * 30
    file, codec = save(tmp_path, framed(lambda part: gzip.compress(part, 0), data, 400_000))
    for segment in segments(file, codec, index):
        assert next(segments(file, codec, index, segment.hi))[:3] == segment[:3]


@pytest.mark.parametrize("compress", [gz, zstandard.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("damage", [lambda data: data[:-3], lambda data: data[:999], lambda data: data + b"junk" * 9])
def test_damage_is_an_error_that_names_the_file(tmp_path, index, compress, damage):
    file, codec = save(tmp_path, damage(compress(text(40_000))))
    with pytest.raises(DataError, match=f"{file.url}, near byte .* truncated or corrupt"):
        list(segments(file, codec, index))


def test_a_wrong_gzip_checksum_is_an_error(tmp_path, index):
    data = gz(text(40_000))
    file, codec = save(tmp_path, data[:-8] + b"1234" + data[-4:])
    with pytest.raises(DataError, match="corrupt"):
        list(segments(file, codec, index))


def test_a_long_skip_warns_once(tmp_path, index):
    file, codec = save(tmp_path, gzip.compress(text(8_000_000), 0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for byte in (1_000_000, 5_000_000, 6_000_000):
            next(segments(file, codec, index, byte << SHIFT))
    assert [warning.category for warning in caught] == [ReshardWarning]
    assert "5 MB" in str(caught[0].message) and "hf-reshard index" in str(caught[0].message)


def test_lost_parts_of_the_index_cost_only_time_and_are_rebuilt(tmp_path, index, small_limits):
    file, codec = save(tmp_path, gz(text(2_500_000)))
    last = list(segments(file, codec, index))[-1]
    build_seek_points(file, codec, index)
    for entry in [path for path in (tmp_path / "index").rglob("*") if path.is_file()]:
        entry.unlink()
        forget()
        assert list(segments(file, codec, index, last.lo)) == [last]
        build_seek_points(file, codec, index)
        assert entry.exists()


def test_frame_size(tmp_path, index, monkeypatch):
    def measure(data):
        forget()
        return frame_size(*save(tmp_path, data), index)

    frame = zstandard.compress(text(400_000))
    assert measure(SKIPPABLE + zstandard.compress(b"") + frame + frame) == len(frame)
    assert measure(frame + SKIPPABLE) == len(frame + SKIPPABLE)
    assert measure(bgzf(b"row\n") + bgzf(b"")) == len(bgzf(b"row\n") + bgzf(b""))
    monkeypatch.setattr(frames, "LARGEST_FRAME", len(frame) - 1)
    assert measure(frame + frame) == 2 * len(frame)


def test_text_is_not_taken_for_a_codec():
    assert [codec_of(head) for head in (b"BZh9 is a word", b"", b'{"a": 1}', bz2.compress(b""))] == [None] * 3 + ["bz2"]


def test_missing_extras_say_what_to_install(tmp_path, index, monkeypatch, small_limits):
    monkeypatch.setitem(sys.modules, "indexed_gzip", None)
    with pytest.raises(ImportError, match=r"hf_reshard\[gzip-index\]"):
        build_seek_points(*save(tmp_path, gz(text(1_000_000))), index)
    monkeypatch.setitem(sys.modules, "backports", None)
    monkeypatch.setitem(sys.modules, "compression", None)
    with pytest.raises(ImportError, match=r"hf_reshard\[zstd\]"):
        next(segments(*save(tmp_path, zstandard.compress(b"row\n")), index))


@pytest.mark.parametrize("size", [100, 5000, 100_000, 3_000_000])
@pytest.mark.parametrize("window_log", [10, 21, 23, 27])
@pytest.mark.parametrize("states_its_size", [False, True])
def test_a_zstd_files_history_is_the_window_that_its_library_finds(size, window_log, states_its_size):
    settings = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log, write_content_size=True)
    writer = zstandard.ZstdCompressor(compression_params=settings).compressobj(size if states_its_size else -1)
    frame = writer.compress(bytes(size)) + writer.flush()
    skippable = struct.pack("<III", 0x184D2A50, 4, len(frame))  # as pzstd writes before each frame
    window = zstandard.get_frame_parameters(frame).window_size
    assert history_bytes(frame[:64]) == history_bytes((skippable + frame)[:64]) == window


@pytest.mark.parametrize("dictionary", [2**16, 3 * 2**20, 2**23])
def test_an_xz_files_history_is_its_dictionary(dictionary):
    filters = [{"id": lzma.FILTER_DELTA, "dist": 1}, {"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": dictionary}]
    for own in filters, filters[1:]:
        assert history_bytes(lzma.compress(b"text", filters=own)[:64]) == dictionary


def test_any_start_of_a_file_has_a_history():
    for data in zstandard.compress(b"text"), lzma.compress(b"text"), lzma.compress(b""), gzip.compress(b"text"):
        assert all(history_bytes(data[:length]) >= 0 for length in range(len(data) + 1))
