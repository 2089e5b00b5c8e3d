"""Masking secrets in whatever leaves a tool."""

from callsheet.policy.scrub.scrubber import Scrubber

__all__ = ["Scrubber"]
