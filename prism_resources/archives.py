"""Reads an untrusted, uncompressed tar as it arrives.

Headers are read one at a time, because `tarfile.open` loads an extended header of any size.
"""

import tarfile
from collections.abc import Iterable, Iterator


class TarStream:
    """Yields every member unchecked. Read or skip its content before asking for the next.

    The caller supplies the exceptions to raise for a malformed tar and for a truncated one.
    """

    def __init__(
        self, chunks: Iterable[bytes], *, not_a_tar: Exception, cut_short: Exception
    ) -> None:
        self._not_a_tar, self._cut_short = not_a_tar, cut_short
        self._chunks = filter(None, chunks)
        self._held = memoryview(b"")

    def members(self) -> Iterator[tarfile.TarInfo]:
        while any(header := b"".join(self._take(tarfile.BLOCKSIZE))):
            try:
                member = tarfile.TarInfo.frombuf(header, "utf-8", "replace")
            except tarfile.HeaderError:
                raise self._not_a_tar from None
            yield member

    def content(self, member: tarfile.TarInfo) -> Iterator[memoryview]:
        """Yields a member's bytes. Check its size first: a header can even claim a negative one."""
        yield from self._take(member.size)
        for _ in self._take(-member.size % tarfile.BLOCKSIZE):
            pass

    def skip(self, member: tarfile.TarInfo) -> None:
        for _ in self.content(member):
            pass

    def _take(self, size: int) -> Iterator[memoryview]:
        while size:
            self._held = self._held or memoryview(next(self._chunks, b""))
            if not self._held:
                raise self._cut_short
            piece, self._held = self._held[:size], self._held[size:]
            size -= len(piece)
            yield piece
