"""What must hold of an episode, judged by the ledger that its steps and its operator wrote."""

from collections import Counter, defaultdict


class Account:
    def __init__(self, graph, ledger, chain):
        self.graph, self.ledger, self.chain = graph, ledger, chain
        typed = [line["words"] for line in ledger if line["event"] == "command"]
        self.commands = [[name for word in words for name in graph.jobs(word)] for words in typed]
        self.begins = [line for line in ledger if line["event"] == "begin"]
        self.by_run = defaultdict(list)
        for line in ledger:
            if "run" in line:
                self.by_run[line["run"]].append(line)
        self.touched = self.named("touch")
        self.by_hand = self.touched | {words[-1] for words in self.commands if "--skip" in words}

    def named(self, command, having=None):
        chosen = (words for words in self.commands if words[0] == command and (not having or having in words))
        return {word for words in chosen for word in words[1:] if word in self.graph.jobs()}

    def count(self, *commands):
        return sum(words[0] in commands for words in self.commands)


def check(graph, ledger, chain, status, is_over):
    account = Account(graph, ledger, chain)
    for promise in (one_run_at_a_time, within_limits, after_parents, at_most_once, cancel_holds, undone):
        promise(account)
    if status["run"]:
        markers_are_true(account, status)
    if is_over:
        nothing_is_stale(account, status)
    for log in chain.root.glob("runs/2*/*.log"):
        assert "fault in vsls" not in (text := log.read_text()) and "vsls/" not in text.partition("Traceback")[2], log


def one_run_at_a_time(account):
    assert [line["run"] for line in account.begins] == sorted(line["run"] for line in account.begins)
    assert all(other["run"] == line["run"] for line in account.begins for other in line["beside"])


def within_limits(account):
    graph = account.graph
    slots = graph.slots * (2 if account.count("join") else 1)
    for line in account.begins:
        job, table = line["job"], graph.table(line["job"])
        beside = [other["job"] for other in line["beside"]]
        assert job not in beside, f"{job} ran twice at once"
        here = [other["job"] for other in [line, *line["beside"]] if other["host"] == line["host"]]
        weight = sum(min(graph.table(other).get("weight", 1), graph.slots) for other in here)
        assert line["host"] == "slurm" or weight <= slots, f"{job} began beside {beside} with {slots} slots"
        for key in {"lock", "flock"}.intersection(table):
            places = [other["place"] for other in line["beside"] if graph.table(other["job"]).get(key) == table[key]]
            assert line["place"] in {"0", "1"}.difference(places) if table[key] == "pool" else not places, line
        assert sum(graph.table(other) is table for other in beside) < table.get("parallel", 100), line


def after_parents(account):
    graph = account.graph
    for lines in account.by_run.values():
        last = {}
        for line in lines:
            job = line["job"]
            # A parent that runs again alone may do so while its child is running.
            excused = account.by_hand | account.named("rerun", "--alone")
            if line["event"] == "begin" and line["attempt"] == 1:
                for parent in graph.first_parents.get(job, set()) - excused:
                    is_paired = parent.startswith(("stop", "undo")) and not job.startswith(("work", "undo"))
                    if is_paired:
                        continue
                    assert parent not in [other["job"] for other in line["beside"]], f"{job} began beside {parent}"
                    if graph.is_ordinary(job) and graph.table(parent).get("only_if") != "false":
                        assert last.get(parent) == "end", f"{job} began before {parent} had ended"
            last[job] = line["event"]


def at_most_once(account):
    """A job that nothing went wrong for starts once, and once more for each `rerun` that reaches it."""
    graph = account.graph
    for lines in account.by_run.values():
        events = Counter((line["job"], line["event"]) for line in lines)
        starts = Counter(line["job"] for line in lines if line["event"] == "begin" and line["attempt"] == 1)
        for job, times in starts.items():
            lineage = graph.lineage(job)
            reruns = [words for words in account.commands if words[0] == "rerun"]
            allowed = 1 + sum(bool(set(words) & ({job} if "--alone" in words else lineage)) for words in reruns)
            went_wrong = any(events[up, "begin"] != events[up, "end"] for up in lineage)
            was_edited = any(up.partition(".")[0] in graph.edited for up in lineage)
            is_special = job.startswith("stop") or not graph.is_ordinary(job) or not lineage.isdisjoint(account.touched)
            if went_wrong or was_edited or is_special or account.count("signal", "kill"):
                allowed += account.count("resume", "rerun", "touch")
            allowed += min(account.count("signal"), 3) * graph.table(job).get("rerun_lost", 0)
            assert times <= allowed, f"{job} started {times} times"
            attempts = max(line["attempt"] for line in lines if line["job"] == job)
            assert attempts <= graph.table(job).get("retries", 0) + 1, f"{job} had {attempts} attempts"


def cancel_holds(account):
    named = None
    for line in account.ledger:
        if line["event"] == "cancelled":
            named = line["named"]
        elif line["event"] == "command" and line["words"][0] in ("start", "resume", "rerun"):
            named = None
        elif line["event"] == "begin" and named is not None:
            job = line["job"]
            assert job in named or account.graph.is_always(job) or job in account.touched, f"{job} began after a cancel"


def undone(account):
    """Each start is followed by its undo, and the work between them happens between them."""
    for run, lines in account.by_run.items():
        for number in "01":
            stop, work, undo = (name + number for name in ("stop", "work", "undo"))
            tables = [line["job"].partition(".")[0] for line in lines if line["event"] == "begin"]
            begun = [table for table in tables if table in (stop, work, undo)]
            if not begun or undo in account.by_hand | account.named("kill"):
                continue
            if account.by_hand.isdisjoint((stop, *account.graph.jobs(work))) and account.graph.is_ordinary(stop):
                is_down = False
                for job in begun:
                    assert is_down or job != work, f"{work} ran while its service was up: {begun}"
                    is_down = {stop: True, undo: False}.get(job, is_down)
            last = next((job for job in reversed(begun) if job != work), undo)
            assert last == undo or _was_struck_at_once(account, run, undo), f"{stop} was not undone: {begun}"


def _was_struck_at_once(account, run, job):
    """A signal may come before the step has written its line."""
    jobs = account.chain.status("--run", run)["jobs"]
    return account.count("signal") and jobs[job]["state"] in ("lost", "failed") and jobs[job]["reason"] != "killed"


def markers_are_true(account, status):
    last = {line["job"]: line["event"] for line in account.by_run[status["run"]]}
    for job, report in status["jobs"].items():
        assert report["state"] != "done" or last.get(job) == "end" or job in account.touched, f"{job}_end is false"


def nothing_is_stale(account, status):
    began = {line["job"]: at for at, line in enumerate(account.by_run[status["run"]]) if line["event"] == "begin"}
    excepted = account.touched | account.named("rerun", "--alone")
    for job in (job for job, report in status["jobs"].items() if report["state"] == "done"):
        for parent in account.graph.parents(job) - excepted if job not in account.touched else ():
            only_for_pair = parent.startswith(("stop", "undo")) and not job.startswith("undo")
            assert only_for_pair or began.get(parent, -1) < began[job], f"{job} is older than {parent}"
