"""The outcome of a check, and its forms as text and as JSON."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from accessors import Comparison
from graph_examples.support.tables import printable


@dataclass(frozen=True)
class Match:
    """How one output compares with what was expected."""

    output: str
    result: Comparison
    rule: str  # The allowance, in words.
    allowed: float  # The most that any value was allowed.


@dataclass(frozen=True)
class Verdict:
    """How a run's outputs compare with those of `against`, a target or a file.

    `passed` says that nothing was found wrong. That counts as a pass only if `weak` is None:
    otherwise it says why the check could not have failed.
    """

    against: str
    matches: Sequence[Match]
    weak: str | None = None
    note: str | None = None  # How the check was made, or the likely cause of a mismatch.
    is_blunt: bool = False  # Even outputs that were all too large by a tenth would have passed.
    bad_layer: str | None = None  # Where the layers were compared for want of telling outputs.

    @property
    def passed(self) -> bool:
        return self.bad_layer is None and all(match.result.passed for match in self.matches)

    @property
    def relative_l2(self) -> float:
        """The largest among the outputs, or NaN."""
        return float(np.max([match.result.relative_l2 for match in self.matches], initial=0.0))

    @property
    def reason(self) -> str | None:
        """What is wrong, in a sentence, or None if nothing is."""
        for match in self.matches:
            if not (result := match.result).passed:
                return (
                    f"Output '{match.output}' differs from that of {self.against} in "
                    f"{result.count - result.matches} of {result.count} values, by a relative L2 "
                    f"error of {result.relative_l2:.2g}."
                )
        return self.bad_layer and f"Layer '{self.bad_layer}' differs from that of {self.against}."

    def format(self) -> str:
        lines = []
        for index, match in enumerate(self.matches):
            if len(self.matches) > 1:
                lines.append(f"Output {index} {match.output!r}:")
            lines += [match.result.report(self.against), f"         Tolerance: {match.rule}."]
        remarks = self.note, self.bad_layer and self.reason, self.weak if self.passed else None
        return "\n".join([*lines, *map(printable, filter(None, remarks))])

    def json(self) -> dict[str, object]:
        """Sum the values of all the outputs, with the worst errors of any, and then list each."""
        results = [match.result for match in self.matches]
        results = results or [Comparison(0, 0, 0.0, (), 0.0, None)]
        whole = replace(
            results[np.argmax([result.max_abs_error for result in results])],
            matches=sum(result.matches for result in results),
            count=sum(result.count for result in results),
            relative_l2=self.relative_l2,
            top_class_agrees=results[0].top_class_agrees,
        )
        return _json(whole) | {
            "passed": self.passed,
            "outputs": [_json(match.result) for match in self.matches],
            "against": self.against,
            "weak": self.weak,
            "note": self.note,
        }


def _json(result: Comparison) -> dict[str, object]:
    return {"percent": result.percent, **vars(result), "passed": result.passed}
