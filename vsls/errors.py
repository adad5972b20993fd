"""Errors that a user may see. Each carries its exit code."""

OK, FAILED, USAGE, CANCELLED, BUSY = range(5)


class VslsError(Exception):
    exit_code = FAILED


class UsageError(VslsError):
    exit_code = USAGE


class DefinitionError(UsageError):
    """Faults in the job files, one a line."""


class Cancelled(VslsError):
    exit_code = CANCELLED


class Busy(VslsError):
    exit_code = BUSY


class CannotGoOn(VslsError):
    """What a run needs of its beginning is gone."""


class NotSent(VslsError):
    def __init__(self, why: str, only_this: bool = False, wait: float = 0) -> None:
        """`only_this`: the receiver is there and may well take another message. `wait`: the pause that it asks for."""
        super().__init__(why)
        self.only_this, self.wait = only_this, wait


class PartlySent(NotSent):
    """A mail server has taken the message for some of its addresses."""

    def __init__(self, passing: str, lasting: str, settled: list[str]) -> None:
        """Why the others were refused, for now and for good. `settled` stands for those not to try again."""
        super().__init__("; ".join(filter(None, (lasting, passing))), only_this=True)
        self.passing, self.lasting, self.settled = passing, lasting, settled


class Fenced(VslsError):
    """This process may publish nothing more."""

    def __init__(self) -> None:
        super().__init__("the run was closed, taken over, or moved or removed from under this process, which stops")


class LeftToMaster(Fenced):
    """A wrapper ends without an outcome for its job."""


class NoSuchFile(ValueError):
    """A step or env file is not there, which is no fault yet if it is made during the run."""


def exit_code_of(result: str) -> int:
    return {"ok": OK, "cancelled": CANCELLED}.get(result, FAILED)


def explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        path = error.filename2 or error.filename
        return f"{path}: {error.strerror}" if path else error.strerror
    return str(error)
