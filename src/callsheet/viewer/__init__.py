"""The local web page of `callsheet ui`, where a person finds runs and deals with what waits."""
