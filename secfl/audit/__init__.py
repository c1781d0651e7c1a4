"""Evidence that the protocols are right, and open only what they say.

`suite` lists the checks, one to a file. Each runs jobs through `harness`, and returns a `Check`.
"""

from secfl.audit.program import Assumption, Findings, audit_program

__all__ = ["Assumption", "Findings", "audit_program"]
