"""WebDataset: a tar file whose samples are rows, with a column for each ending of their members' names."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from typing import Any

import numpy as np

from hf_reshard.errors import DataError, printable
from hf_reshard.formats.base import WIDEST_BLOCK, Block, Estimate, FormatOptions, Interval, Probe, Request
from hf_reshard.formats.content import Content
from hf_reshard.formats.parsed import Parsed, conformed
from hf_reshard.formats.tar.headers import BLOCK
from hf_reshard.formats.tar.members import kind_of, last_ending, observe, unpacked, with_only
from hf_reshard.formats.tar.samples import REMOTE_GAP, Sample, Samples, Wanted
from hf_reshard.rows import DeferredRows
from hf_reshard.schema.conform import Row, Schema
from hf_reshard.schema.shape import Shape
from hf_reshard.schema.unify import shape_of
from hf_reshard.sizes import MIB, format_size
from hf_reshard.storage import compression
from hf_reshard.storage.files import SHIFT

# A file's estimate comes from its first samples: so many, or as many as reach these bytes.
TAR_HEAD_SAMPLES = 32
TAR_HEAD_BYTES = MIB
KEY, URL = "__key__", "__url__"
_MOST_BLOCK_ROWS = 256
_SAMPLES_CHECKED_FOR_DOTS, _MOST_LIKELY_MEMBERS = 1000, 64


class WebDatasetReader:
    """A `Reader`. A sample's position is that of its first header."""

    columnar, overhead = False, 512

    def __init__(self, content: Content, options: FormatOptions) -> None:
        self.file, self._content, self._most_bytes = content.file, content, options.max_row_bytes
        self._dots_in_keys, self.index = options.dots_in_keys, content.index
        self._samples = Samples(content, bool(self._dots_in_keys))
        self._end = content.file.size << SHIFT

    @property
    def counted(self) -> bool:
        return self._samples.counted

    def advance(self, lo: int, hi: int, limit: int | None) -> tuple[int, int]:
        return self._samples.advance(lo, hi, limit)

    def read(self, lo: int, hi: int, request: Request) -> Iterator[Block]:
        schema, most = request.schema, self._most_bytes

        def is_wanted(field: str, size: int) -> bool:
            return size <= most and (not schema.closed or field in schema.features)

        is_all = not schema.closed or schema.features.keys() >= set(schema.shape.fields or [KEY])
        read_size = max(request.read_size(self.file), MIB // request.streams)
        # A user who leaves columns out wants to spare their bytes, even at the cost of more requests.
        wanted = Wanted(is_wanted, is_all, read_size, request.places, REMOTE_GAP, request.sampling, request.at_rows)
        some, start = list[Sample](), 0
        try:
            for sample in self._samples.between(lo, hi, wanted):
                if some and sample.position - some[0].position > WIDEST_BLOCK:
                    full, some = some, []
                    yield from self._blocks(full, request)
                start = start if some else sample.offset
                some.append(sample)
                if sample.offset - start >= request.parse_size or len(some) == _MOST_BLOCK_ROWS:
                    full, some = some, []
                    yield from self._blocks(full, request)
        except DataError:  # the samples before the damage are good
            yield from self._blocks(some, request)
            raise
        yield from self._blocks(some, request)

    def _blocks(self, samples: list[Sample], request: Request) -> Iterator[Block]:
        """Where a bad row is an error, decoding is left until the rows are given."""
        places = [sample[:2] for sample in samples]
        if request.may_defer:
            data = DeferredRows([partial(self._when_given, request, sample) for sample in samples])
        else:
            rows, kept, *_ = self._parsed(samples, request)
            data = DeferredRows([row.copy for row in rows.dicts()])
            places = [places[number] for number in kept]
        if places:
            offsets = np.array([position - places[0][0] for position, _ in places], np.uint64)
            yield Block(data, places[0][0], offsets, lambda row: places[row][1])

    def _when_given(self, request: Request, sample: Sample) -> Row:
        return next(self._parsed([sample], request).data.dicts())

    def _parsed(self, samples: list[Sample], request: Request) -> Parsed:
        rows, kept, bad, schema = [], [], [], request.schema
        for number, sample in enumerate(samples):
            try:
                rows.append(self._row(sample, schema))
                kept.append(number)
            except ValueError as error:
                bad.append((number, str(error)))
        parsed = conformed(rows, schema, kept, bad)
        for path in parsed.drift:
            request.problems.drift(self.file.name, path)
        for number, cause in parsed.bad:
            where = f"{request.name_of(self.file)}, byte {samples[number].offset} (sample {samples[number].key!r})"
            request.problems.bad_row(where, cause, request.on_bad_rows)
        return parsed

    def _row(self, sample: Sample, schema: Schema) -> Row:
        """Raises ValueError for a bad one."""
        if sample.fault:
            raise ValueError(sample.fault)
        row, features, is_closed = {}, schema.features, schema.closed
        if self._dots_in_keys is None and all(_is_stray(field, schema) for field, _, _ in sample.fields):
            raise ValueError(_dots_cause(sample))
        for field, size, data in sample.fields:
            if field in row:
                raise ValueError(f"it has two members that end in {field!r}")
            if data is None and (not is_closed or field in features):
                raise ValueError(f"its {field!r} has {format_size(size)}, which is over max_row_bytes")
            if data is not None:
                feature = features.get(field) or kind_of(field).media
                value = unpacked(self._value(field, data))
                value = with_only(value, feature) if schema.declared else value
                is_media = type(value) is bytes and hasattr(feature, "embed_storage")
                row[field] = {"bytes": value, "path": f"{sample.key}.{field}"} if is_media else value
        row[KEY], row[URL] = sample.key, self.file.location
        return row

    def _value(self, field: str, data: bytes) -> Any:
        try:
            return kind_of(field).value(data, self._most_bytes)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # the decoders share no base class
            raise ValueError(f"its {field!r} can't be decoded ({error})") from None

    def probe(self, probe: Probe) -> Shape:
        fields: dict[str, Shape] = {}
        wanted = Wanted(lambda field, size: bool(kind_of(field).decode) and size <= self._most_bytes)
        windows = probe.windows or [(0, self._end)]
        if probe.windows and not self._is_quickly_walked(sum(hi - lo for lo, hi in windows) >> SHIFT):
            windows = windows[:1]
        samples = list[Sample]()
        for lo, hi in windows:
            for sample in self._samples.between(lo, hi, wanted):
                for field, size, data in sample.fields:
                    self._observe(fields.setdefault(field, Shape()), field, data, probe)
                    probe.decoded += size
                if len(samples) < _SAMPLES_CHECKED_FOR_DOTS:
                    samples.append(sample._replace(fields=[(field, 0, None) for field, _, _ in sample.fields]))
                if probe.decoded > probe.limit:
                    break
        self._refuse_dots_in_keys(samples)
        return Shape(fields=fields | {name: Shape({"string"}) for name in (KEY, URL) if fields})

    def _is_quickly_walked(self, budget: int) -> bool:
        """Whether the probe can afford to walk all headers, which it must do to reach any window but the first."""
        return self._content.direct and not self.file.remote and BLOCK * self.estimate().rows <= budget

    def _refuse_dots_in_keys(self, samples: list[Sample]) -> None:
        """A key ends at the first dot, so `St. Louis.jpg` would get the column ` Louis.jpg`, which no other has."""
        uses = Counter(field for sample in samples for field, _, _ in sample.fields)
        if self._dots_in_keys is not None:
            return
        for sample in samples:
            own = [field for field, _, _ in sample.fields if uses[field] == 1 and field != last_ending(field)]
            if own and len(own) == len(sample.fields) and (len(samples) > 1 or len(own) > _MOST_LIKELY_MEMBERS):
                raise DataError(printable(f"{self.file.name}: {_dots_cause(sample)}"))

    def _observe(self, shape: Shape, field: str, data: bytes | None, probe: Probe) -> None:
        kind = kind_of(field)
        if kind.media and not shape.marks:
            shape.merge(shape_of(kind.media), 1)
        elif not kind.media and not kind.decode:
            shape.observe(b"", 1)
        elif data is not None:
            with suppress(ValueError):  # reading reports it
                observe(shape, self._value(field, data), probe.nested)

    @cached_property
    def _head(self) -> list[Sample]:
        found = list[Sample]()
        with suppress(DataError):  # reading reports it
            for sample in islice(self._samples.between(0, self._end), TAR_HEAD_SAMPLES + 1):
                found.append(sample)
                if sample.offset > TAR_HEAD_BYTES:
                    break
        return found

    def estimate(self) -> Estimate:
        head, size, codec = self._head, self.file.size, self._content.codec
        is_whole = len(head) <= TAR_HEAD_SAMPLES and (not head or head[-1].offset <= TAR_HEAD_BYTES)
        scale = 1 if is_whole else self._end / max(head[-1].position, 1)
        decoded = (head[-1].offset if head else 0) * scale
        rows = len(head) if is_whole else len(head) - 1  # the last sample only marks where the others end
        return Estimate(rows * scale, max(decoded, size), size if codec else 0)

    def unit(self, position: int) -> Interval | None:
        return None if self._content.direct else (0, self._end)

    def cost(self, lo: int, hi: int, request: Request) -> int:
        start, walk = lo >> SHIFT, self._samples.walk_bytes(lo)
        if codec := self._content.codec:
            start = compression.restart(self.file, codec, self._content.index, lo - (walk << SHIFT))
        return (hi >> SHIFT) - start + (walk if self.file.remote and not codec else 0)

    def positions(self) -> Iterator[tuple[int, np.ndarray]]:
        """As `FramedText.positions`."""
        return ((sample.position, np.zeros(1, np.uint64)) for sample in self._samples.between(0, self._end))

    def find_seek_points(self) -> None:
        if codec := self._content.codec:
            compression.build_seek_points(self.file, codec, self.index)

    prepare = find_seek_points


def _is_stray(field: str, schema: Schema) -> bool:
    """Whether an ending with a dot in it is no known column, though its last part is one."""
    return "." in field and field not in schema.features and last_ending(field) in schema.features


def _dots_cause(sample: Sample) -> str:
    field = sample.fields[0][0]
    return (
        f"the name {f'{sample.key}.{field}'!r} gives the key {sample.key!r} and a column {field!r} of its own; pass "
        "dots_in_keys=True if only the last ending names the column, or False if that is right"
    )
