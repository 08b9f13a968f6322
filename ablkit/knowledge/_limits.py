"""How much work a knowledge base may do."""

from dataclasses import dataclass, fields


@dataclass(frozen=True)
class Limits:
    """Bounds on abduction. Past one, the next slower route takes over.

    Attributes
    ----------
    nodes
        Diagram nodes that one compile may build.
    work
        Steps that the compiler may spend on one context or on its trial targets. A
        million take about a second. A fifth of them is for tracing the rules, and for a
        trial whose outlook is bad.
    table
        Sequences that the engine may be asked about to tabulate one length.
    calls
        Sequences that the engine may be asked about to infer the diagrams of one length.
    infer_seconds
        The processor time for that inference, which only slow rules reach.
    queries
        Sequences, or branches among factors, that a search may try for one example.
    inferences
        Inferences that a logic engine may make for one sequence. Past this, it raises.
    seconds, megabytes
        The time and memory that the rules may take for one sequence. Past these, they raise.
    worlds
        Joint values of unknown facts. Past this, a distribution is learned for each fact.
    """

    nodes: int = 3_000_000
    work: int = 20_000_000
    table: int = 2_000_000
    queries: int = 1_000
    inferences: int = 10_000_000
    worlds: int = 4_096
    calls: int = 3_000_000
    infer_seconds: float = 20
    seconds: float = 5
    megabytes: int = 500

    def __post_init__(self) -> None:
        for field in fields(self):
            if not getattr(self, field.name) > 0:
                raise ValueError(f"Limits.{field.name} must be positive.")

    @property
    def early_work(self) -> int:
        """The steps that may be spent with no sign that the compile will end."""
        return self.work // 5
