"""Who may do what: hooks, approval and taint."""
