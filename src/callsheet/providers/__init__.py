"""Everything that talks to a model.

`model.Model` is the public class, and `backend` is the interface that the runtime uses. A hosted
model (`hosted`) is put together from these parts:

- `presets` and `quirks`: each provider's address, and how its models differ.
- `dialects` and `adapter`: tool schemas rewritten into what the provider accepts.
- A `codec` for each protocol (`anthropic`, `chat`, `converse`, `gemini`, `responses`), with no I/O.
- `writer` and `reader`: messages to request bytes, and response bytes to a reply.
- `media` and `rejected_content`: files fitted to the model, and retries without refused content.
- `http`: keys and headers, connections, timeouts and retries.
- `clouds`: the addresses and credential chains of AWS, Google Cloud and Azure.

`fallback` joins two models. `translator` uses the same parts without HTTP. `local` runs a model in
this process.
"""
