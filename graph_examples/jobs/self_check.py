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

    A pass holds for one compiled model on one device and driver, whatever the input. One with
    a user's `atol` or `rtol` holds only for its own run.
    """

    def __init__(
        self,
        model: Model,
        session: Session,
        inputs: Sequence[Array],
        atol: float | None = None,
        rtol: float | None = None,
    ) -> None:
        self._model, self._session, self._inputs = model, session, inputs
        self._atol, self._rtol = atol, rtol
        self._is_usual = atol is None and rtol is None
        self.first_failure: check.Verdict | None = None  # Of a soak.

    def earlier_pass(self) -> dict[str, Any] | None:
        """Return the JSON of the last check of this code here, if that passed."""
        entry = cache.load(_CACHE_KIND, self._key) if self._is_usual else None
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

    def withdraw(self) -> None:
        """Have the next run check itself, since another check of this code has failed."""
        cache.store(_CACHE_KIND, self._key, b"null")

    def fault_in(self, outputs: list[Array]) -> str | None:
        """Say what is wrong with one run of a soak."""
        verdict = self._expectation.judge(outputs)
        if not verdict.passed:
            self._remember(verdict)
            self.first_failure = self.first_failure or verdict
        return verdict.reason

    @cached_property
    def _expectation(self) -> "check.Expectation":
        return check.expect(self._session, self._inputs, atol=self._atol, rtol=self._rtol)

    @cached_property
    def _key(self) -> str:
        return digest(self._session.code_digest, self._model.graph.fingerprint(), source_digest())

    def _remember(self, verdict: "check.Verdict") -> None:
        if self._is_usual:
            cache.store(_CACHE_KIND, self._key, json.dumps(verdict.json()).encode())
