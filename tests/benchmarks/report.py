"""Results as Markdown tables."""


def table(head, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, ["---"] * len(head), *rows])


def duration(seconds):
    if seconds < 0.001:
        return f"{seconds * 1e6:.{int(seconds < 1e-4)}f} µs"
    return f"{seconds * 1e3:,.{int(seconds < 0.01)}f} ms"


def shown(figure, values):
    value = values[figure]
    return {"s": duration(value), "MB": f"{value:.0f} MB", "/s": f"({value:,.0f}/s)"}[figure.unit]


def headline(cells, values):
    rows = [
        [name, *(" ".join(shown(figure, values) for figure in cell) for cell in row.values())]
        for name, row in cells.items()
    ]
    return table(["server", *next(iter(cells.values()))], rows)


def _goal(goal, values):
    cost = values[goal.ours] / values[goal.theirs]
    if goal.times_faster:
        wanted, found, met = f"{goal.times_faster:g}x", f"{1 / cost:.2f}x", 1 / cost >= goal.times_faster
    else:
        wanted, found, met = f"{goal.times_the_cost:g} times", f"{cost:.2f} times", cost <= goal.times_the_cost
    against = f"{goal.against}, {shown(goal.theirs, values)}"
    return [goal.what, shown(goal.ours, values), against, wanted, found if met else f"**{found}, missed**"]


def goals(results):
    return table(["what", "ours", "against", "goal", "found"], [_goal(*result) for result in results.items()])


def features(results):
    rows = [
        [title, *(f"{duration(usual)} ({large / usual:.0f})" for usual, large in row.values())]
        for title, row in results.items()
    ]
    return table(["feature", *next(iter(results.values()))], rows)
