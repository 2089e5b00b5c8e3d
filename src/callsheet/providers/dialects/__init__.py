"""Rewrites tool schemas into the subset of JSON Schema that each provider accepts.

`normal` first turns any schema into one valid form. `rewriter` then fits that to a provider's
`Grammar`, from `table`. `adaptation` does both for all the tools of a request, and makes each
strict if that changes no meaning and fits the provider's limits.
"""

from callsheet.providers.dialects.adaptation import Adapted, adapt
from callsheet.providers.dialects.table import DIALECTS, Dialect

__all__ = ["DIALECTS", "Adapted", "Dialect", "adapt"]
