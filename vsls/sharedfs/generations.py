"""A folder of numbered files, of which the highest counts. Locks and records are made of these.

To succeed a generation, link the next number and list the folder again: it counts only if it is still the highest.
(A slow contender can link a number that was used and removed meanwhile; the second listing catches that.)
Only lower generations are ever removed.
"""

from __future__ import annotations

from vsls.sharedfs.files import Files
from vsls.sharedfs.publisher import Publisher

FREE = ".free"  # `N.free` says that generation N is over


def generation_of(name: str) -> int:
    number = name.removesuffix(FREE)
    return int(number) if number.isascii() and number.isdigit() and len(number) < 19 and number[0] != "0" else 0


class Generations:
    def __init__(self, files: Files, folder: str) -> None:
        self.files, self.folder = files, folder

    def highest(self) -> int:
        """0 if there is none."""
        return _highest_of(self.files.listing(self.folder))

    def read(self) -> tuple[int, bytes | None]:
        """The highest number, and its content unless it is over."""
        while True:
            highest = _highest_of(names := self.files.listing(self.folder))
            if not highest or f"{highest}{FREE}" in names:
                return highest, None
            if (data := self.files.read(f"{self.folder}/{highest}")) is not None:  # else a successor has removed it
                return highest, data

    def link(self, publisher: Publisher, number: int, content: bytes, mode: int = 0o666, durable: bool = False) -> bool:
        if number == 1:
            self.files.make_folder(self.folder)
        return publisher.publish(f"{self.folder}/{number}", content, mode, durable)

    def confirm(self, publisher: Publisher, number: int) -> bool:
        """Whether a number that we have linked counts."""
        names = self.files.listing(self.folder)
        if f"{number}{FREE}" in names or _highest_of(names) != number:
            return False
        for name in names:
            if 0 < generation_of(name) < number:
                publisher.discard(f"{self.folder}/{name}")
        return True


def _highest_of(names: list[str]) -> int:
    return max(map(generation_of, names), default=0)
