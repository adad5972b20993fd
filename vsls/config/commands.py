"""How a job's step or shell text becomes a command, without a need for the exec bit."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from vsls.config.variables import expand
from vsls.errors import NoSuchFile
from vsls.model import Job
from vsls.sharedfs.files import SYSTEM_PATH, read_bytes
from vsls.text import printable

_BOM = b"\xef\xbb\xbf"


def find_program(program: str, variables: Mapping[str, str], also: str = SYSTEM_PATH) -> str | None:
    """Never remembered: an earlier job may have made the one that comes first on the PATH."""
    for folder in filter(None, f"{variables.get('PATH', '')}:{also}".split(":")):
        path = f"{folder}/{program}" if folder[0] == "/" else os.path.join(variables.get("PWD", ""), folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            return path
    return None


def find_sendmail(variables: Mapping[str, str]) -> str | None:
    return find_program("sendmail", variables, also="/usr/sbin:/usr/lib")


def shell_command(text: str, variables: Mapping[str, str], strict: bool = True, words: Sequence[str] = ()) -> list[str]:
    """`words` become $0, $1 and so on."""
    # Under sshd, Debian's bash would read ~/.bashrc even for -c.
    if bash := find_program("bash", variables):
        return [bash, "--norc", *(("-euo", "pipefail") if strict else ()), "-c", text, *words]
    return ["/bin/sh", *(("-eu",) if strict else ()), "-c", text, *words]


def command_of(job: Job, root: str, variables: Mapping[str, str]) -> list[str]:
    """Raises ValueError, with the cause, if the job can't run."""
    spec = job.spec
    arguments = [expand(argument, variables) for argument in spec.args]
    if spec.run:
        return shell_command(spec.run, variables, words=[job.name, *arguments])
    try:
        return step_command(root, expand(spec.step, variables), variables) + arguments
    except ValueError as error:
        raise ValueError(f"step {spec.step}: {error}") from None


def step_command(root: str, step: str, variables: Mapping[str, str]) -> list[str]:
    """Raises ValueError, with the cause, if the step can't run."""
    path = step if step.startswith("/") else f"{root}/{step}"
    if "/" not in step and not os.path.isfile(path) and (program := find_program(step, variables)):
        return [program]
    try:
        head = read_bytes(path, 4096)
    except OSError as error:
        if isinstance(error, PermissionError) and os.access(path, os.X_OK):
            return [path]
        hint = "; give its arguments in args, or use run" if " " in step and not os.path.lexists(path) else ""
        is_absent = isinstance(error, FileNotFoundError) and not hint
        raise (NoSuchFile if is_absent else ValueError)(f"{error.strerror}{hint}") from None
    if head.startswith(b"\x7fELF"):
        return [path]
    return [*_interpreter(head, variables), path]


def _interpreter(head: bytes, variables: Mapping[str, str]) -> list[str]:
    first_line = head.partition(b"\n")[0]
    if b"\0" in first_line:
        raise ValueError("neither a script in UTF-8 nor a Linux program")
    if first_line.endswith(b"\r"):
        raise ValueError("saved with Windows line endings (CRLF); convert it with: sed -i 's/\\r$//' FILE")
    if first_line.startswith(_BOM) and b"python" not in first_line:
        raise ValueError("begins with a byte-order mark (BOM), which a shell takes for a command; save it without")
    first_line = first_line.removeprefix(_BOM)
    words = os.fsdecode(first_line[2:]).strip().split(None, 1) if first_line.startswith(b"#!") else []
    if not words:
        return [find_program("bash", variables) or "/bin/sh"]
    program = words[0] if "/" in words[0] else find_program(words[0], variables)
    if not program or not os.access(program, os.X_OK):
        raise ValueError(f"its #! line names {printable(words[0])}, which is not a program on this host")
    return [program, *words[1:]]
