// HTTP requests to the service.

let apiKey = "";

export const hasApiKey = () => apiKey !== "";

export function setApiKey(key) {
  apiKey = key.trim();
}

/** A failed request. `status` is the HTTP status, or 0 if no complete response arrived. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Returns the absolute URL of `/v1/{operation}`. An array in `query` becomes a comma-separated value. */
export const buildUrl = (operation, query) => new URL(`v1/${operation}?${new URLSearchParams(query)}`, location).href;

/** Uploads `file` and returns the JSON response. Throws `ApiError`. */
export async function postImage(operation, query, file, signal) {
  const headers = { Accept: "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  let response, body;
  try {
    response = await fetch(buildUrl(operation, query), { method: "POST", headers, body: file, signal });
    body = await response.text();
  } catch {
    signal.throwIfAborted();
    throw new ApiError(0, `Cannot reach the service at ${location.host}. Check that it is running, and your connection.`);
  }
  signal.throwIfAborted();
  if (response.ok) return JSON.parse(body);
  // A reverse proxy's own error page is not a problem document.
  const isProblem = response.headers.get("Content-Type") === "application/problem+json";
  throw new ApiError(response.status, isProblem ? JSON.parse(body).detail : `The server returned HTTP ${response.status}.`);
}
