"""A JSON value that several hosts read and change.

A file that is replaced can be served stale, so each change is a new generation.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar
from zlib import crc32

from vsls.errors import VslsError
from vsls.model import FORMAT, FORMAT_WITH_LISTS
from vsls.sharedfs.files import Files, sync_folder
from vsls.sharedfs.generations import Generations
from vsls.sharedfs.publisher import Publisher

Value = dict[str, Any]
T = TypeVar("T")


def check_format(path: str, found: object, newest: int = FORMAT) -> None:
    if str(found).isascii() and str(found).isdigit() and int(str(found)[:9]) > newest:
        raise VslsError(f"{path} has format {found}, which a newer vsls wrote; use that one")


def encode(value: Value, publisher: Publisher) -> bytes:
    body = json.dumps({"format": FORMAT, **value, "token": publisher.token()}, separators=(",", ":")).encode()
    return b"%s\n%08x\n" % (body, crc32(body))


def decode(path: str, data: bytes | None) -> Value:
    """Empty for a file that is absent or damaged. The checksum on the second line tells."""
    body, _, checksum = (data or b"").partition(b"\n")
    if not body or checksum != b"%08x\n" % crc32(body):
        return {}
    value: Value = json.loads(body)
    check_format(path, value.pop("format"), FORMAT_WITH_LISTS)
    del value["token"]
    return value


class Record:
    def __init__(self, files: Files, folder: str, mode: int = 0o666) -> None:
        self._generations, self._folder, self._mode = Generations(files, folder), folder, mode

    def generation(self) -> int:
        return self._generations.highest()

    def read(self) -> tuple[int, Value]:
        generation, data = self._generations.read()
        return generation, decode(f"{self._folder}/{generation}", data)

    def write(self, publisher: Publisher, after: int, value: Value) -> bool:
        """Make `value` the successor of generation `after`. False if another writer came between."""
        if not self._generations.link(publisher, after + 1, encode(value, publisher), self._mode, durable=True):
            return False
        sync_folder(self._folder)
        return self._generations.confirm(publisher, after + 1)

    def update(self, publisher: Publisher, change: Callable[[Value], T]) -> T:
        """Apply `change`, which edits the value in place. It may be applied again to its own result."""
        while True:
            generation, value = self.read()
            before = json.dumps(value)
            result = change(value)
            if json.dumps(value) == before or self.write(publisher, generation, value):
                return result
