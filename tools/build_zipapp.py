"""Build vsls.pyz: python tools/build_zipapp.py OUTPUT

The same sources, pinned wheels and interpreters give the same bytes. Each Python from 3.9 on that is
found on the PATH or in pyenv adds its bytecode; any other compiles the bundled sources at each start.
"""

from __future__ import annotations

import io
import marshal
import os
import re
import subprocess
import sys
import zipfile
from hashlib import sha256
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PARTS = ROOT / "tools/zipapp"
COMPILER = """
import importlib.util, marshal, sys
sources = marshal.loads(sys.stdin.buffer.read())
code = {path: marshal.dumps(compile(text, path, "exec", dont_inherit=True)) for path, text in sources.items()}
sys.stdout.buffer.write(importlib.util.MAGIC_NUMBER + marshal.dumps(code))
"""


def wheels() -> list[Path]:
    pins = PARTS / "requirements.txt"
    folder = ROOT / "build/wheels" / sha256(pins.read_bytes()).hexdigest()[:12]
    if len(list(folder.glob("*.whl"))) < pins.read_text().count("=="):
        download = [sys.executable, "-m", "pip", "download", "-qq", "--only-binary=:all:", "--no-deps", "-d", folder]
        for pin in re.findall(r"(?m)^\w.*", pins.read_text()):
            # psutil has only wheels with compiled code. We take their Python files, which are the same in all.
            platform = "manylinux2010_x86_64" if pin.startswith("psutil") else "any"
            subprocess.run([*download, f"--platform={platform}", "--python-version=3.10", pin], check=True)
    return sorted(folder.glob("*.whl"))


def interpreters() -> dict[int, Path]:
    """One working python3.X for each minor version."""
    pyenv = Path(os.environ.get("PYENV_ROOT", os.path.expanduser("~/.pyenv")))
    folders = [*sorted(pyenv.glob("versions/*/bin")), *map(Path, os.get_exec_path())]
    found = {sys.version_info.minor: Path(sys.executable)}
    for path in (path for folder in folders for path in sorted(folder.glob("python3.*"))):
        minor = int(match[1]) if (match := re.fullmatch(r"python3\.([0-9]+)", path.name)) else None
        if minor and minor not in found and not subprocess.run([path, "-Sc", ""], capture_output=True).returncode:
            found[minor] = path
    return dict(sorted(found.items()))


def zipped(files: dict[str, bytes], stored: tuple[str, ...] = ()) -> bytes:
    with zipfile.ZipFile(output := io.BytesIO(), "w") as archive:
        for name, data in sorted(files.items()):
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data, zipfile.ZIP_STORED if name.startswith(stored) else zipfile.ZIP_DEFLATED)
    return output.getvalue()


def build() -> bytes:
    sources = {str(path.relative_to(ROOT)): path.read_bytes() for path in sorted(ROOT.glob("vsls/**/*.py"))}
    sources["bundled_zones.py"] = (PARTS / "bundled_zones.py").read_bytes()
    sources["psutil/_psutil_linux.py"] = (PARTS / "psutil_stand_in.py").read_bytes()
    files = {name: (PARTS / name).read_bytes() for name in ("__main__.py", "hand_over.py")}
    zones = {}
    for wheel in wheels():
        with zipfile.ZipFile(wheel) as archive:
            for name in archive.namelist():
                if ".dist-info/" in name and "LICENSE" in name:
                    files[f"licences/{name.partition('.dist-info')[0]}/{Path(name).name}"] = archive.read(name)
                elif name.startswith("tzdata/"):
                    zones[name] = archive.read(name)
                elif name.endswith(".py") and not re.fullmatch(r"psutil/_ps(aix|bsd|osx|sunos|windows)\.py", name):
                    sources[name] = archive.read(name)
    files.update(sources, modules="\n".join(sources).encode())
    files["tzdata.zip"] = zipped(zones)
    for minor, python in interpreters().items():
        if minor >= 9:
            environment = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONOPTIMIZE": ""}
            used = {path: text for path, text in sources.items() if minor > 9 or not path.startswith("filelock/")}
            output = subprocess.check_output([python, "-Sc", COMPILER], input=marshal.dumps(used, 4), env=environment)
            files[f"bytecode/{output[:4].hex()}"] = output[4:]
    # What every start reads is stored: unpacking it would take longer than reading it.
    return b"#!/usr/bin/env python3\n" + zipped(files, stored=("__main__.py", "bytecode/", "tzdata.zip"))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_suffix(".part")
    draft.write_bytes(build())
    draft.chmod(0o755)
    draft.replace(target)
