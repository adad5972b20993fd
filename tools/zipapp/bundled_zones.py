"""The tzdata package from a zip in memory. As entries of the zipapp, its 600 files would slow every start."""

from __future__ import annotations

import io
import zipfile
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import IO


class _Folder:
    """A package's loader and its resource reader."""

    def __init__(self, path: zipfile.Path) -> None:
        self._path = path

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        pass

    def get_resource_reader(self, name: str) -> _Folder:
        return self

    def files(self) -> zipfile.Path:
        return self._path

    def open_resource(self, name: str) -> IO[bytes]:
        if not (self._path / name).is_file():
            raise FileNotFoundError(name)
        return io.BytesIO((self._path / name).read_bytes())


def find_spec(name: str, data: bytes) -> ModuleSpec | None:
    path = zipfile.Path(zipfile.ZipFile(io.BytesIO(data)), name.replace(".", "/") + "/")
    return ModuleSpec(name, _Folder(path), is_package=True) if path.exists() else None  # type: ignore[arg-type]
