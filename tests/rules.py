"""Each rule of the protocol, as the change of source that takes it out. See tests/rig.py."""

import functools

import pytest

WITHOUT = {
    "exclusive claim": [["vsls.disk.drafts", "os.link(draft, path)", "os.rename(draft, path)"]],
    "token": [["vsls.disk.drafts", "return found == content", "return False"]],
    "link retry": [["vsls.disk.drafts", "and time.monotonic() < deadline:\n", "and False:\n"]],
    "second look": [["vsls.running.wrapper", "if not self._may_start():", "if False:"]],
    "bell": [["vsls.running.wrapper", "self.requests.bell() == self._order.bell and ", ""]],
    "fence": [["vsls.running.lifecycle", "fence(mastery.chain.files, mastery.chain.run(state.run.id).live)", "pass"]],
    "burial": [["vsls.disk.liveness", 'fence(files, f"{drafts}/{owner.name}")', "pass"]],
    "removal after rename": [
        ["vsls.disk.drafts", "            files.remove_tree(folder + FENCED)\n", "            return\n"]
    ],
    "second listing": [["vsls.disk.locks", "or max(map(generation_of, names), default=0) != mine", ""]],
    "master_start first": [["vsls.running.lifecycle", "for name in reversed(names):", "for name in sorted(names):"]],
    "request last": [
        [
            "vsls.running.master",
            "self.alerts.collect(self.drafts)",
            "requests.remove(self.drafts, due)",
        ]
    ],
    "events before moving": [["vsls.running.lifecycle", "        mastery.alerts.collect(drafts)\n", ""]],
    "frozen batch": [
        [
            "vsls.running.courier",
            "record.update(drafts, partial(_freeze, chain, name))",
            "_freeze(chain, name, record.read()[1])",
        ]
    ],
    "firing recorded": [["vsls.running.lifecycle", "History(chain, state).add_run(drafts, state, final=True)", "pass"]],
    "refresh": [["vsls.disk.files", "self.shared = filesystem_of(path) not in LOCAL_KINDS", "self.shared = False"]],
    "stall restarts the wait": [["vsls.disk.liveness", "or stalled else", "else"]],
    "sync": [["vsls.running.wrapper", "sync_open_folder(self._status)", "pass"]],
    "slurm token": [["vsls.running.single", '.get("token") != self.token', '.get("token") is None']],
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
