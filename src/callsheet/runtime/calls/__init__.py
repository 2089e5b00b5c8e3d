"""What happens to a call between the reply that proposes it and its result."""
