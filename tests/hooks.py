"""Ways to change the running product, by name. tests/rig.py applies them.

Each replaces one function or constant. Most take a rule of the protocol out, to show that a test needs it.
"""

import os
from importlib import import_module


def always(value):
    return lambda _: lambda *_, **__: value


def raising(error):
    def fail(*_, **__):
        raise error

    return lambda _: fail


def only_renaming(_):
    return lambda files, folder: files.exists(folder) and os.rename(folder, f"{folder}.fenced")


def removing_requests_first(clear):
    def replacement(live, *rest):
        live.tracker.requests.remove(live.publisher, live.tracker.pending)
        clear(live, *rest)

    return replacement


def forgetting_messages(_):
    from vsls.notify.messages import freeze
    from vsls.notify.outbox import outbox_of

    return lambda chain, _, name: freeze(chain, name, outbox_of(chain).read()[1])


def skipping(is_final):
    return lambda add_run: lambda *given, final: None if final == is_final else add_run(*given, final=final)


def clearing_the_dead(_):
    from vsls.engine.clearing import clear
    from vsls.plan.marks import START

    def settle(live, deaths):
        live.look_now()
        clear(live, [death.job for death in deaths if death.job in live.plan.running], [START])
        live.look_now()

    return settle


# Each name's target, and a function from what is there to what replaces it.
HOOKS = {
    "exclusive claim": ("os:link", lambda _: os.rename),
    "token": ("vsls.sharedfs.publisher:Publisher._is_ours", always(False)),
    "link retry": ("vsls.sharedfs.publisher:_LINK_PATIENCE", lambda _: 0),
    "second look": ("vsls.engine.wrapper:Wrapper._may_start", always(True)),
    "new requests": ("vsls.engine.wrapper:Wrapper._has_new_requests", always(False)),
    "sync": ("vsls.engine.wrapper:sync_open_folder", always(None)),
    "fencing a run": ("vsls.engine.lifecycle:fence", always(None)),
    "fencing an owner": ("vsls.sharedfs.fencing:fence", always(None)),
    "removal after rename": ("vsls.sharedfs.fencing:fence", only_renaming),
    "second listing": ("vsls.sharedfs.generations:Generations.confirm", always(True)),
    "master_start first": ("vsls.engine.lifecycle:_in_leaving_order", lambda _: sorted),
    "request last": ("vsls.engine.clearing:clear", removing_requests_first),
    "events before moving": ("vsls.notify.alerts:Alerts.collect", always(None)),
    "stored messages": ("vsls.notify.delivery:_store_messages", forgetting_messages),
    "history at the end": ("vsls.state.history:History.add_run", skipping(is_final=False)),
    "history before moving": ("vsls.state.history:History.add_run", skipping(is_final=True)),
    "fresh listing": ("vsls.sharedfs.files:filesystem_of", always("ext4")),
    "stall restarts the wait": ("vsls.sharedfs.liveness:_has_stalled", always(False)),
    "slurm token": ("vsls.engine.single:_Single._is_still_queued", always(True)),
    "lasting claims": ("vsls.engine.losses:settle", clearing_the_dead),
    # Faults in vsls itself.
    "making a wrapper": ("vsls.engine.wrapper:Supervisor", raising(KeyError())),
    "taking a job": ("vsls.engine.wrapper:Wrapper.take", raising(ZeroDivisionError())),
    "publishing an outcome": ("vsls.engine.wrapper:Wrapper._publish_outcome", raising(IndexError())),
    "a wrapper's life": ("vsls.engine.wrapper:Wrapper.take", lambda _: lambda *_: os.abort()),
    "sending": ("vsls.notify.delivery:send", raising(ZeroDivisionError())),
}


def apply(name):
    target, replace = HOOKS[name]
    module, _, path = target.partition(":")
    *classes, attribute = path.split(".")
    holder = import_module(module)
    for part in classes:
        holder = getattr(holder, part)
    setattr(holder, attribute, replace(getattr(holder, attribute)))
