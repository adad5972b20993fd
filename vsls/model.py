"""Plain values. Text with $VARIABLES stays unexpanded here, so that storing a value stores no secret."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Optional

FORMAT, FORMAT_WITH_LISTS = 1, 2  # the second is for the definitions of a run that the first can't express
USUAL_SLOTS, MOST_SLOTS, MOST_IN_SLURM = 16, 4096, 100_000
RESULTS = ("ok", "failed", "cancelled", "timeout", "interrupted")


class Spec(NamedTuple):
    """The keys of one job table, as far as they matter once the graph is built."""

    step: str = ""
    args: Sequence[str] = ()
    run: str = ""
    when: str = "success"
    only_if: str = ""
    parallel: int = 0
    retries: int = 0
    retry_delay: Sequence[float] = ()
    timeout: float = 0
    wait_for: Sequence[str] = ()
    wait_stable: float = 0
    wait_timeout: float = 0
    lock: Sequence[str] = ()
    cwd: str = ""
    env: Mapping[str, str] = {}
    env_file: Sequence[str] = ()
    rerun_lost: bool = False
    host: Sequence[str] = ()
    slurm: Optional[Sequence[str]] = None
    ok_exit: Sequence[int] = ()
    flock: Sequence[str] = ()
    weight: int = 1
    made_later: Sequence[str] = ()  # those of `step` and `env_file` that appear during the run
    unlisted: bool = False  # this is a job whose items are not yet known; see Recipe


class Job(NamedTuple):
    """A node of the graph. `parents` and `undoes` are positions in Definitions.jobs.

    A node without a `table` is a bundle. It stands for all its parents (the items of an `each`, the
    matches of a glob) and has no markers, so that N jobs after M others need N + M edges.
    """

    name: str
    table: str
    spec: Spec
    parents: Sequence[int]
    item: Optional[str] = None
    file: str = ""
    undoes: Optional[int] = None
    variables: Mapping[str, str] = {}  # of its item


class Item(NamedTuple):
    text: str
    file: str = ""
    variables: Mapping[str, str] = {}


class Recipe(NamedTuple):
    """How a table gets its items during the run. Until then it is one job, which then becomes their bundle."""

    key: str  # such as "each_line"
    source: str  # that key's value
    spec: Spec  # of its items
    each: Mapping[str, Sequence[str]] = {}  # every row of the source is combined with these
    allow_empty: bool = False
    after: Sequence[str] = ()  # these two only where they depend on the item
    undoes: str = ""
    linked: Sequence[str] = ()  # the tables that those may name, and those that it follows
    by_item: Sequence[str] = ()  # those of them that it does not wait for as a whole: they need only have their lists
    follows: Sequence[str] = ()  # the tables whose lists it uses instead of making its own


class ItemList(NamedTuple):
    """What was found when a job's turn came."""

    rows: Sequence[Item]
    links: Sequence[Sequence[str]] = ()  # for each item, the recipe's `after` and `undoes`, expanded
    is_private: bool = False  # it holds cells of a sheet that not everyone may read
    origin: str = ""  # the file or pattern, expanded
    taken_from: str = ""  # the table whose list it is, if not its own


class Settings(NamedTuple):
    """The keys of [master] that a run keeps."""

    slots: int = 0  # each host has its default
    timeout: float = 0
    late: float = 0
    grace: float = 10
    lost_after: float = 120
    keep_runs: int = 0
    keep_seconds: float = 0
    slurm_queue: int = 1000
    capacity: Mapping[str, int] = {}


class Definitions(NamedTuple):
    """What a run is to do. Parents stand before their children."""

    jobs: Sequence[Job]
    settings: Settings = Settings()
    end_after: Sequence[int] = ()
    left_out: Sequence[str] = ()
    asked_again: Sequence[str] = ()  # `end_after` does not stop these
    only_asked: bool = False  # a `rerun` in a cancelled run: nothing else starts
    owed: Sequence[str] = ()  # `undoes` jobs that have to run, whatever the markers now say
    undone: Sequence[str] = ()  # `undoes` jobs that have run since what they undo, whatever the markers now say
    stale: Sequence[str] = ()  # they have gained a parent that had not ended when they began
    alone: Sequence[str] = ()  # they run again without their descendants
    losses: Mapping[str, int] = {}  # how often `rerun_lost` has run each job again
    attempts: Mapping[str, int] = {}  # those that a job had made when a shutdown stopped it, or on Slurm
    globbed: Mapping[str, str] = {}  # in format 1: the each_file pattern that gave a table its items
    recipes: Mapping[str, Recipe] = {}  # by table, parents first
    editions: Mapping[str, str] = {}  # which of a table's stored lists counts, if not its first
    choices: Mapping[str, Sequence[tuple[str, bool]]] = {}  # of a table's items: (pattern, is left out); the last wins
    kept: Mapping[str, Sequence[Item]] = {}  # rows that an `undoes` table has to have, as their work is owed
    relisted: Sequence[str] = ()  # tables that make their lists anew while their items keep their results
    lists: Mapping[str, ItemList] = {}  # those that had been made when these were read; they are stored apart


class Run(NamedTuple):
    """What `master_start` says. Times are ISO 8601 with offset."""

    id: str
    time: str = ""
    host: str = ""
    cause: str = "start"  # or "schedule", or "job" for a run that `vsls job` began
    window_start: str = ""
    window_end: str = ""
    since: str = ""
    whole: bool = True  # no --only or --skip
    on_schedule: bool = False  # the window is one of a schedule's
    slots: int = 0  # if `start` overrode the setting
    parameters: Optional[int] = None  # how many `start` was given; None if the marker does not say
    local: bool = False  # `start --local`

    @property
    def date(self) -> str:
        return self.window_end[:10]


class Entry(NamedTuple):
    """One line of history: a run, or scheduled times that were `missed` or `skipped` (no `run` then)."""

    run: str
    result: str
    window_start: str
    window_end: str
    time: str = ""
    duration: Optional[float] = None
    whole: bool = True
    failed: Sequence[str] = ()

    @property
    def date(self) -> str:
        return self.window_end[:10]

    @property
    def is_good(self) -> bool:
        return self.result == "ok" and self.whole

    @property
    def verdict(self) -> str:
        return verdict(self.result, self.whole)


def verdict(result: str, whole: bool) -> str:
    """The result as people are told it: a run that left jobs out is never just ok."""
    return "partial" if result == "ok" and not whole else result


class Usage(NamedTuple):
    cpu: float  # seconds
    memory: int  # bytes, at the peak


class JobReport(NamedTuple):
    """One job as `status` and the report show it."""

    name: str
    state: str
    reason: str
    table: str
    item: Optional[str]
    host: str = ""
    duration: Optional[float] = None
    exit: Optional[int] = None
    slurm: str = ""  # Slurm's ID for it
    cpu: Optional[float] = None
    memory: Optional[int] = None


class Unsent(NamedTuple):
    notifier: str
    state: str  # "unsent" or "dropped"
    subject: str
    reason: str
    needs_help: bool  # it is neither just on its way nor past mending
