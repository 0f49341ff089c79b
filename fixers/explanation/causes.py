"""From symptoms to findings."""

from fixers.install.scene import Scene
from fixers.reports import Finding, Report


def findings_behind(text: str, scene: Scene, report: Report) -> list[Finding]:
    return [finding for finding in report.errors if any(name in text for name in finding.libraries)]
