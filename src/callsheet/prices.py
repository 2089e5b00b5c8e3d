"""What replies cost, by the price list that comes with genai-prices."""

from collections.abc import Iterable
from decimal import Decimal

from callsheet.errors import UsageError
from callsheet.messages import Reply

# Our name for each provider, and its id in genai-prices. A provider that is not here runs on the
# user's own machines, and has no list price.
_PROVIDER_IDS = {
    "anthropic": "anthropic",
    "azure": "azure",
    "bedrock": "aws",
    "bedrock-messages": "aws",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openai-chat": "openai",
    "openrouter": "openrouter",
    "vertex": "google",
}


def cost(replies: Iterable[Reply]) -> Decimal | None:
    """US dollars for the tokens, or `None` if the price of any reply's model is unknown."""
    try:
        from genai_prices import Usage, calc_price
    except ImportError:
        raise UsageError(
            "Costs need the extra 'prices'. In a clone of callsheet, run: pip install \".[prices]\""
        ) from None
    total = Decimal(0)
    for reply in replies:  # one by one, as the rate can depend on a request's size
        provider_id = _PROVIDER_IDS.get(reply.origin.partition("@")[0])
        if provider_id is None:
            return None
        usage = Usage(
            input_tokens=reply.usage.input,
            cache_read_tokens=reply.usage.cached,
            cache_write_tokens=reply.usage.cache_write,
            output_tokens=reply.usage.output,
        )
        try:
            total += calc_price(usage, reply.model, provider_id=provider_id).total_price
        except (LookupError, ValueError):  # an unknown model, or counts that do not add up
            return None
    return total
