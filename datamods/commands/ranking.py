"""A sweep's closing table: jobs that differ only in their seed are one row, and the best comes first."""

import collections
import dataclasses
import logging
import math
import statistics
from collections.abc import Sequence
from typing import Any

from datamods.commands import console

log = logging.getLogger(__name__)

_SEEDS = ("seed", "data.seed")


@dataclasses.dataclass(frozen=True)
class Score:
    """One finished job's monitored metric: with its last weights, and with its best checkpoint."""

    job: str
    labels: dict[str, Any]
    metric: str
    last: float
    best: float | None


def _spread(values: Sequence[float]) -> str:
    if not values or not all(map(math.isfinite, values)):
        return "not finite" if values else ""
    return f"{statistics.mean(values):.4g}" + (f" ± {statistics.stdev(values):.2g}" if len(values) > 1 else "")


def noise(one: Sequence[float], other: Sequence[float]) -> float:
    """Returns the gap in their means that chance exceeds one time in twenty, by Welch's test."""
    a, b = (statistics.variance(values) / len(values) for values in (one, other))
    if not a + b:
        return 0
    freedom = (a + b) ** 2 / (a**2 / (len(one) - 1) + b**2 / (len(other) - 1))
    # Student's quantile as a series, within 1% from one degree of freedom on.
    return (1.96 + 2.372 / freedom + 2.94 / freedom**2 + 1.2 / freedom**3 + 4.234 / freedom**4) * math.sqrt(a + b)


def _verdict(name: str, first: Sequence[float], others: Sequence[Sequence[float]]) -> str:
    if min(map(len, [first, *others])) < 2:
        return "No winner is named, since one seed does not show the noise. Add seed=0,1,2."
    gaps = [(abs(statistics.mean(first) - statistics.mean(other)), noise(first, other)) for other in others]
    gap, chance = min(gaps, key=lambda pair: (pair[0] > pair[1], pair[0]))
    if gap > chance:
        return f"Winner: {name}. It leads by {gap:.2g}, and chance explains up to {chance:.2g}."
    return f"No winner: the first row leads another by {gap:.2g}, and chance explains up to {chance:.2g}."


def _report(scores: Sequence[Score]) -> None:
    metric, groups = scores[0].metric, collections.defaultdict[tuple[str, ...], list[Score]](list)
    keys = [key for key in dict.fromkeys(key for score in scores for key in score.labels) if key not in _SEEDS]
    keys = [key for key in keys if len({str(score.labels.get(key)) for score in scores}) > 1]
    for score in scores:
        groups[tuple(str(score.labels.get(key)) for key in keys)].append(score)
    lasts = {values: [score.last for score in own] for values, own in groups.items()}
    sound = [values for values in groups if all(map(math.isfinite, lasts[values]))]
    sound.sort(key=lambda values: statistics.mean(lasts[values]), reverse=not metric.endswith("loss"))
    rows = [
        dict(zip(keys, values))
        | {
            "jobs": ",".join(score.job for score in groups[values]),
            f"last {metric}": _spread(lasts[values]),
            "best checkpoint": _spread([score.best for score in groups[values] if score.best is not None]),
        }
        for values in dict.fromkeys([*sound, *groups])
    ]
    console.print_table(rows, list(rows[0]))
    if len(sound) > 1:
        name = " ".join(f"{key}={value}" for key, value in zip(keys, sound[0]))
        log.info("%s", _verdict(name, lasts[sound[0]], [lasts[values] for values in sound[1:]]))


def report(scores: Sequence[Score]) -> None:
    """Scores on other data, or of another metric, cannot be compared, and get a table of their own."""
    tables = collections.defaultdict[tuple[str, ...], list[Score]](list)
    for score in scores:
        scored_on = "data.val_path" if score.labels.get("data.val_path") else "data.path"
        told = (f"{key}={score.labels[key]}" for key in ("data", scored_on) if key in score.labels)
        tables[score.metric, *told].append(score)
    for (_, *data), own in tables.items():
        if len(tables) > 1:
            log.info("\n%s", " ".join(data))
        _report(own)
