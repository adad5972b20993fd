"""Telling the markers that a user has touched, which stand, from those that vsls has published."""

from __future__ import annotations

from collections.abc import Callable

from vsls.plan.marks import END, FAIL, LOST, QUEUED, SKIP, START, marker_name
from vsls.plan.plan import Plan

IsByHand = Callable[[str], bool]  # of a marker's name


def has_own_markers(plan: Plan, name: str, is_by_hand: IsByHand) -> bool:
    """Whether vsls has marked the job, and the user has not overruled that."""
    marks = plan.marks[name]
    if marks & END and marks & (START | FAIL | LOST) != START:
        return False
    if marks & (SKIP | FAIL) and marks & (START | SKIP) != START:
        return not is_by_hand(marker_name(name, SKIP if marks & SKIP else FAIL))
    return bool(marks & (START | QUEUED))


def is_skipped_by_hand(plan: Plan, at: int, is_by_hand: IsByHand) -> bool:
    name = plan.jobs[at].name
    return bool(plan.marks.get(name, 0) & SKIP) and is_by_hand(marker_name(name, SKIP))


def is_marked_by_hand(plan: Plan, name: str, is_by_hand: IsByHand) -> bool:
    return is_done_by_hand(plan, plan.position[name]) or is_skipped_by_hand(plan, plan.position[name], is_by_hand)


def is_done_by_hand(plan: Plan, at: int) -> bool:
    marks = plan.marks.get(plan.jobs[at].name, 0)
    return bool(marks & END) and marks & (START | FAIL | LOST) != START
