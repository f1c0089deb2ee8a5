"""Joins consecutive steps of one task each, so that threads do not meet after every one."""

from dataclasses import replace

from graph_examples.backends.neon.planning.plan import GraphPlan
from graph_examples.backends.neon.planning.tasks import TaskGroup

_MOST_JOINED = 32  # A step's buffers are all alive at once, and it cannot be interrupted.


def join_solo_steps(plan: GraphPlan) -> None:
    if plan.settings.threads == 1:  # Then even large layers have one task.
        return
    # A profile shares a step's time among its nodes, which must have no other steps.
    alone = {r.first_step for r in plan.records.values() if r.end_step == r.first_step + 1}
    steps: list[list[TaskGroup]] = []
    ends, joined = [0], 0  # How many new steps cover the first so many old ones.
    for index, step in enumerate(plan.steps):
        is_solo = index in alone and sum(len(g.tasks) * g.repeats for g in step) == len(step) == 1
        if is_solo and 0 < joined < _MOST_JOINED:
            steps[-1] = [TaskGroup([steps[-1][0].tasks[0] + step[0].tasks[0]])]
            joined += 1
        else:
            steps.append(step)
            joined = int(is_solo)
        ends.append(len(steps))
    plan.steps = steps
    for node, record in plan.records.items():
        end = ends[record.end_step]
        first = end - (record.end_step - record.first_step)
        plan.records[node] = replace(record, first_step=first, end_step=end)
