// Requests to the server, with the token. Addresses are relative, so the page works under a proxy's prefix.

const TOKEN_KEY = "defectflow-token";
let token = "";

export class TokenError extends Error {}

export function hasToken() {
  return token !== "";
}

/** Use this token, and keep it for the next visit. An empty one is forgotten. */
export function setToken(text) {
  token = text.trim();
  try {
    localStorage.setItem(TOKEN_KEY, token);
  } catch {
    // The browser forbids storage, so the token lasts until the page is closed.
  }
}

/** Take the token from an address that ends in #token=..., or else from the last visit. */
export function findToken() {
  if (location.hash.startsWith("#token=")) {
    // Unlike in a query, a plus sign stands for itself.
    setToken(new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B")).get("token"));
    history.replaceState(null, "", location.pathname);
    return;
  }
  try {
    token = localStorage.getItem(TOKEN_KEY) ?? "";
  } catch {
    // As above.
  }
}

export async function getState() {
  return (await ask("page/state", 3)).json();
}

/** Return a part's picture as a blob, or null if the server has none. */
export async function getPicture(part) {
  const response = await ask(`page/pictures/${part.key}`, 20);
  return response.status === 204 ? null : response.blob();
}

/** Have a photo judged, and return it as a part. */
export async function sendPhoto(file) {
  const headers = { "Content-Type": "application/octet-stream" };
  const address = `page/photo?${new URLSearchParams({ file: file.name })}`;
  return (await ask(address, 60, { method: "POST", body: file, headers })).json();
}

async function ask(address, seconds, options = {}) {
  if (/[^\x20-\x7e]/.test(token)) throw new TokenError(); // no header could carry it
  const headers = { ...options.headers, ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(address, { ...options, headers, signal: AbortSignal.timeout(1000 * seconds) });
  if (response.status === 401) throw new TokenError();
  if (!response.ok) {
    const answer = await response.json().catch(() => ({}));
    throw new Error(answer.detail ?? `The server answered ${response.status}.`);
  }
  return response;
}
