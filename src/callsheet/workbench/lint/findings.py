"""The rules' codes, and how much each matters."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Severity: TypeAlias = Literal["error", "warning", "note"]

SEVERITIES: dict[str, Severity] = {
    "invalid-schema": "error",
    "duplicate-name": "error",
    "missing-description": "error",
    "vague-description": "error",
    "cryptic-parameter": "error",
    "secret-parameter": "error",
    "wrong-effect": "error",
    "thin-description": "warning",
    "cryptic-name": "warning",
    "undocumented-parameter": "warning",
    "prose-enum": "warning",
    "invites-guessing": "warning",
    "identity-parameter": "warning",
    "overlapping-tools": "warning",
    "missing-namespace": "warning",
    "too-many-tools": "warning",
    "unsendable-schema": "warning",
    "unstated-result": "note",
    "undeclared-effect": "note",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """`tool` is a full name, or None for a finding about the whole set."""

    code: str
    tool: str | None
    problem: str
    fix: str
    parameter: str | None = None

    @property
    def severity(self) -> Severity:
        return SEVERITIES[self.code]
