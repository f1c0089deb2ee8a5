"""Checks a session against an independent target, and remembers that its code passed there."""

import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from graph_examples import check
from graph_examples.graph import Array
from graph_examples.model.description import Model
from graph_examples.runtime import Session
from graph_examples.support import cache
from graph_examples.support.digest import digest, source_digest

_CACHE_KIND = "checks"


class SelfCheck:
    """The check of a run that has nothing else to be compared with.

    A pass holds for one compiled model on one device and driver, whatever the input.
    """

    def __init__(self, model: Model, session: Session, inputs: Sequence[Array]) -> None:
        self._model, self._session, self._inputs = model, session, inputs
        self.first_failure: check.Verdict | None = None  # Of a soak.

    def earlier_pass(self) -> dict[str, Any] | None:
        """Return the JSON of the last check of this code here, if that passed."""
        entry = cache.load(_CACHE_KIND, self._key)
        found: dict[str, Any] | None = json.loads(bytes(entry)) if entry else None
        return found if found and found["passed"] and not found["weak"] else None

    def judge(self, outputs: Sequence[Array]) -> "check.Verdict":
        """Judge a run's outputs. A failure withdraws an earlier pass."""
        verdict = self._expectation.judge(outputs)
        verdict = check.strengthen(self._model, self._session, self._inputs, verdict)
        if self._session.keeps_state:
            verdict = check.follow_state(self._session, self._inputs, verdict)
        self._remember(verdict)
        return verdict

    def fault_in(self, outputs: list[Array]) -> str | None:
        """Say what is wrong with one run of a soak."""
        verdict = self._expectation.judge(outputs)
        if not verdict.passed:
            self._remember(verdict)
            self.first_failure = self.first_failure or verdict
        return verdict.reason

    @cached_property
    def _expectation(self) -> "check.Expectation":
        return check.expect(self._session, self._inputs)

    @cached_property
    def _key(self) -> str:
        return digest(self._session.code_digest, self._model.graph.fingerprint(), source_digest())

    def _remember(self, verdict: "check.Verdict") -> None:
        cache.store(_CACHE_KIND, self._key, json.dumps(verdict.json()).encode())
