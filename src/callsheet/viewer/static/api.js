const headers = { Authorization: `Bearer ${new URLSearchParams(location.search).get("token")}` };

async function ask(path, options) {
  const response = await fetch(`/api/${path}`, { headers, ...options }).catch(() => {
    throw new Error("The viewer does not answer. Is `callsheet ui` still running?");
  });
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

export const get = (path, query) => ask(`${path}?${new URLSearchParams(query)}`);
export const post = (path, body) => ask(path, { method: "POST", body: JSON.stringify(body) });
