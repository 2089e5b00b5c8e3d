// Requests to the viewer's server.
const TIMEOUT_MS = 30_000;
const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };

// An error is `refused` if the server is known to have done nothing. Any other leaves that open.
async function ask(path, options) {
  let response, body;
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    response = await fetch(`/api/${path}`, { headers, signal, ...options });
    body = await response.json();
  } catch {
    throw new Error(
      response
        ? "The viewer failed to answer. Its terminal may say why."
        : "The viewer does not answer. If `callsheet ui` was restarted, open its new address.",
    );
  }
  if (response.ok) return body;
  const known = { refused: response.status < 500, problems: body.problems };
  throw Object.assign(new Error(body.error), known);
}

export function queryOf(values = {}) {
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value));
}

export const get = (path, query) => ask(`${path}?${queryOf(query)}`);
export const post = (path, body) => ask(path, { method: "POST", body: JSON.stringify(body) });
export const sleep = (ms) => new Promise((wake) => setTimeout(wake, ms));
