"""Each rule of the protocol, as the change of source that takes it out. See tests/rig.py."""

import functools

import pytest

WITHOUT = {
    "exclusive claim": [["vsls.sharedfs.publisher", "os.link(draft, path)", "os.rename(draft, path)"]],
    "token": [["vsls.sharedfs.publisher", "return found == content", "return False"]],
    "link retry": [["vsls.sharedfs.publisher", "and time.monotonic() < deadline:\n", "and False:\n"]],
    "second look": [["vsls.engine.wrapper", "if not self._may_start():", "if False:"]],
    "bell": [["vsls.engine.wrapper", "self.requests.listing() == self._order.bell and ", ""]],
    "fence": [
        ["vsls.engine.lifecycle", "fence(master_lock.chain.files, master_lock.chain.run(state.run.id).live)", "pass"]
    ],
    "burial": [["vsls.sharedfs.liveness", 'fence(files, f"{drafts}/{owner.name}")', "pass"]],
    "removal after rename": [
        ["vsls.sharedfs.publisher", "            files.remove_tree(folder + FENCED)\n", "            return\n"]
    ],
    "second listing": [["vsls.sharedfs.locks", "or max(map(generation_of, names), default=0) != mine", ""]],
    "master_start first": [["vsls.engine.lifecycle", "for name in reversed(names):", "for name in sorted(names):"]],
    "request last": [
        [
            "vsls.engine.master",
            "self.alerts.collect(self.publisher)",
            "requests.remove(self.publisher, due)",
        ]
    ],
    "events before moving": [["vsls.engine.lifecycle", "        master_lock.alerts.collect(publisher)\n", ""]],
    "frozen batch": [
        [
            "vsls.notify.delivery",
            "record.update(publisher, partial(_freeze, chain, name))",
            "_freeze(chain, name, record.read()[1])",
        ]
    ],
    "firing recorded": [
        ["vsls.engine.lifecycle", "History(chain, state).add_run(publisher, state, final=True)", "pass"]
    ],
    "refresh": [["vsls.sharedfs.files", "self.shared = filesystem_of(path) not in LOCAL_KINDS", "self.shared = False"]],
    "stall restarts the wait": [["vsls.sharedfs.liveness", "or stalled else", "else"]],
    "sync": [["vsls.engine.wrapper", "sync_open_folder(self._status)", "pass"]],
    "slurm token": [["vsls.engine.single", '.get("token") != self.token', '.get("token") is None']],
}


def needs_rule(*rules):
    """The test must pass, and must fail once any of these rules is taken out."""

    names = ["holds", *(f"fails without {rule}" for rule in rules)]

    def decorate(test):
        @functools.wraps(test)
        def both(without, **fixtures):
            if not without:
                return test(without=without, **fixtures)
            with pytest.raises(AssertionError) as failure:
                test(without=without, **fixtures)
            assert "no longer has" not in str(failure.value)
            assert "never happened" not in str(failure.value), "it must fail by what it saw, not by waiting"
            return None

        return pytest.mark.parametrize("without", [[], *map(WITHOUT.get, rules)], ids=names)(both)

    return decorate
