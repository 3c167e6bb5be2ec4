"""The outcome of a chaos run."""

from dataclasses import dataclass

_FAULTS_SHOWN = 5


@dataclass
class Report:
    """What was done, each broken promise by its kind, and the least that some figures must be."""

    figures: dict[str, int]
    faults: dict[str, list[str]]
    least: dict[str, float]

    @property
    def failures(self) -> list[str]:
        found = [fault for faults in self.faults.values() for fault in faults[:_FAULTS_SHOWN]]
        return found + [
            f"Too few {name} to mean anything: {self.figures[name]}"
            for name, needed in self.least.items()
            if self.figures[name] < needed
        ]

    def __str__(self) -> str:
        counts = self.figures | {kind: len(faults) for kind, faults in self.faults.items()}
        lines = [f"{value:>8,}  {name}" for name, value in counts.items()]
        return "\n".join([*lines, *self.failures, "FAILED" if self.failures else "PASSED"])
