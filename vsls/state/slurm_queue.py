"""What a run's master and its jobs on Slurm leave for each other and for `status`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from vsls.sharedfs import notes
from vsls.sharedfs.publisher import Publisher
from vsls.sharedfs.records import Record
from vsls.state.chain import Chain, RunFolder


def save_places(chain: Chain, run_id: str, publisher: Publisher, places: Mapping[str, Sequence[str]]) -> None:
    """For each queued job, Slurm's ID and why it waits."""
    record = Record(chain.files, chain.run(run_id).places)
    record.write(publisher, record.generation(), {"jobs": places})


def load_places(chain: Chain, run_id: str) -> Mapping[str, Sequence[str]]:
    places: Mapping[str, Sequence[str]] = Record(chain.files, chain.run(run_id).places).read()[1].get("jobs", {})
    return places


def note_attempt(folder: RunFolder, publisher: Publisher, claim: notes.Note, fields: Mapping[str, object]) -> None:
    """Its number, and once it has failed its `exit`, `reason`, `cpu` and `memory`."""
    publisher.replace(folder.attempt(claim), notes.lines(fields).encode(errors="replace"))


def attempt_of(chain: Chain, run_id: str, claim: notes.Note) -> notes.Note:
    return notes.parse(chain.files.read(chain.run(run_id).attempt(claim)))
