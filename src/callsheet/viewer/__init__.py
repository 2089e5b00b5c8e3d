"""The local web page of `callsheet ui`, for browsing runs and deciding on calls."""
