"""Drive the real runtime through seeded faults, then audit what its tools did.

    python -m scripts.simulation --faults 100000 --seed 1

A scenario is a few runs on one store and a random series of actions on them, each in a simulated
process that may crash or be cancelled. One seed fixes all of it, including the scheduling.

| Module | Has |
|---|---|
| `actions` | What users, reviewers and operators do. To add one, write one function there. |
| `application`, `model` | The agent and its unreliable tools; a model that calls them at random |
| `protocols` | The check of each request against every provider's rules |
| `ledger`, `audit` | What really happened, kept apart from the store; the checks on it |
| `world`, `storage`, `clock` | Processes and crashes; a store that loses power; virtual time |
| `scenario` | One seed, from the first action to the audit |
"""
