"""Takes figures in turns. On a shared host, a neighbour can double every cost for seconds or minutes at a time."""

import statistics
import sys


def race(figures, runs):
    """figure -> its median."""
    samples = {figure: [] for figure in figures}
    for run in range(runs):
        print(f"  servers, run {run + 1} of {runs}", file=sys.stderr)
        measured = {}
        for figure, values in samples.items():
            values.append(_take(figure, measured))
    return {figure: statistics.median(values) for figure, values in samples.items()}


def race_in_pairs(goals, runs):
    """goal -> the values of its two figures, taken one after the other, from the run with the median ratio."""
    samples = {goal: [] for goal in goals}
    for run in range(runs):
        print(f"  goals, run {run + 1} of {runs}", file=sys.stderr)
        measured = {}
        for goal, pairs in samples.items():
            figures = goal.ours, goal.theirs
            # Only what the goal before this one has measured is recent enough to share.
            measured = {key: measured[key] for key in map(_key, figures) if key in measured}
            pairs.append({figure: _take(figure, measured) for figure in figures})
    return {
        goal: sorted(pairs, key=lambda values: values[goal.ours] / values[goal.theirs])[runs // 2]
        for goal, pairs in samples.items()
    }


def _key(figure):
    return figure.measure, figure.arguments


def _take(figure, measured):
    if _key(figure) not in measured:
        measured[_key(figure)] = figure.measure(*figure.arguments)
    return figure.pick(measured[_key(figure)])
