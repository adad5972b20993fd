"""The lists that a run has made, one file for each. A file never changes: the snapshot says which edition counts."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Iterator, Mapping

from vsls.model import FORMAT_WITH_LISTS, Definitions, Item, ItemList
from vsls.plan.renewal import number_of
from vsls.sharedfs import records
from vsls.sharedfs.files import sync_folder
from vsls.sharedfs.publisher import Publisher
from vsls.state.chain import Chain


class StoredLists:
    def __init__(self, chain: Chain, run_id: str, editions: Mapping[str, str]) -> None:
        self._files, self._folder, self._editions = chain.files, chain.run(run_id).lists, editions

    def read(self, tables: Collection[str]) -> Iterator[tuple[str, ItemList]]:
        """Those of these that are there and whole."""
        names = set(self._files.listing(self._folder)) if tables else ()
        for table in tables:
            path = f"{self._folder}/{self._name(table)}"
            if self._name(table) in names and (value := records.decode(path, self._files.read(path))):
                yield table, ItemList(**{**value, "rows": [Item(*row) for row in value["rows"]]})

    def publish(self, publisher: Publisher, table: str, made: ItemList) -> bool:
        """False if one is there already. It must outlast a power cut, as the claims of its items will."""
        rows = [row if row.variables or row.file else [row.text] for row in made.rows]
        data = records.encode({**made._asdict(), "rows": rows, "format": FORMAT_WITH_LISTS}, publisher)
        path, mode = f"{self._folder}/{self._name(table)}", 0o600 if made.is_private else 0o666
        self._open_folder()
        is_ours = publisher.publish(path, data, mode, durable=True, secret=made.is_private)
        sync_folder(self._folder)
        return is_ours

    def add_missing(self, publisher: Publisher, lists: Mapping[str, ItemList]) -> None:
        names = set(self._files.listing(self._folder))
        for table, made in lists.items():
            if self._name(table) not in names:
                self.publish(publisher, table, made)

    def discard_older(self, publisher: Publisher) -> None:
        for table, edition in self.stored() if self._editions else ():
            if number_of(edition) < number_of(self._editions.get(table, "")):
                publisher.discard(f"{self._folder}/{table}@{edition}")

    def _open_folder(self) -> None:
        if not os.path.isdir(self._folder):
            self._files.make_folder(self._folder)
            sync_folder(os.path.dirname(self._folder))

    def stored(self) -> Iterable[tuple[str, str]]:
        """Each file's table and edition."""
        names = (name.partition("@") for name in self._files.listing(self._folder))
        return [(table, edition) for table, at, edition in names if at and edition.partition("-")[0].isdecimal()]

    def _name(self, table: str) -> str:
        return f"{table}@{self._editions.get(table, '0')}"


def with_newest_lists(chain: Chain, run_id: str, definitions: Definitions) -> Definitions:
    """For a run whose snapshot is gone."""
    editions = dict(sorted(StoredLists(chain, run_id, {}).stored(), key=lambda stored: number_of(stored[1])))
    lists = dict(StoredLists(chain, run_id, editions).read(definitions.recipes))
    return definitions._replace(editions=editions, lists=lists)
