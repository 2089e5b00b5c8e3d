"""Tool schemas as each provider takes them, strict wherever that changes no meaning."""

from callsheet.providers.dialects.adaptation import Adapted, adapt
from callsheet.providers.dialects.table import DIALECTS, Dialect

__all__ = ["DIALECTS", "Adapted", "Dialect", "adapt"]
