"""The ways in which contestants are set up. Most have one, which bears the contestant's name."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Setup:
    contestant: str  # Names its environment, and its file in contestants/
    options: dict[str, str] = field(default_factory=dict)  # For that file's `build`


STORE = "runs.db"
ON_MESSAGES = "callsheet (Messages)"
READS, WRITES = "callsheet, reads", "callsheet, writes"

# They are measured in this order, which keeps the two sides of a ratio near each other.
SETUPS = {
    "floor": Setup("floor"),
    "callsheet": Setup("callsheet"),
    READS: Setup("callsheet", {"store": STORE, "effect": "read"}),
    WRITES: Setup("callsheet", {"store": STORE, "effect": "write"}),
    ON_MESSAGES: Setup("callsheet", {"protocol": "anthropic"}),
    "anthropic": Setup("anthropic"),
    "agno": Setup("agno"),
    "openai-agents": Setup("openai-agents"),
    "pydantic-ai": Setup("pydantic-ai"),
    "langchain": Setup("langchain"),
    "langgraph, async": Setup("langgraph", {"store": STORE, "durability": "async"}),
    "langgraph, sync": Setup("langgraph", {"store": STORE, "durability": "sync"}),
}
ON_SQLITE = tuple(name for name, setup in SETUPS.items() if "store" in setup.options)
# The other runtimes, with no store
PEERS = ("anthropic", "agno", "openai-agents", "pydantic-ai", "langchain")
