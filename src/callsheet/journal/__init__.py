"""The journal: the records of a run, the state they fold into, and where they are kept."""
