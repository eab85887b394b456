// Requests to the JSON API, and the addresses of it and of the pages.

/** A request that failed. The status is 0 if the daemon did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }

  /** Says that the same request may work in a moment. */
  get passing() {
    return this.status === 0 || this.status === 429 || this.status >= 500;
  }
}

/** Adds a query to a path, leaving out what is empty. */
export function withQuery(path, query = {}) {
  const pairs = Object.entries(query).filter(([, value]) => value !== undefined && value !== null && value !== '');
  return pairs.length ? `${path}?${new URLSearchParams(pairs)}` : path;
}

export const apiURL = (path, query) => withQuery(`/api/v1/${path}`, query);

export const jobURL = (id, query) => withQuery(`/jobs/${encodeURIComponent(id)}`, query);

export const signInURL = () => withQuery('/signin', { next: location.pathname + location.search + location.hash });

const UNREACHABLE = 'The daemon did not answer.';

/** Is fetch, but throws an ApiError for anything except success. */
export async function request(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new ApiError(0, UNREACHABLE);
  });
  if (response.ok) return response;
  const body = await response.json().catch(() => ({}));
  throw new ApiError(response.status, body.message ?? `The daemon answered with status ${response.status}.`);
}

async function json(response) {
  if (response.status === 204) return null;
  return response.json().catch(() => {
    throw new ApiError(0, UNREACHABLE);
  });
}

// On a connection that has died silently, a request would otherwise wait for ever.
const PATIENCE_MS = 120_000;

export const get = (path, query) => request(apiURL(path, query), { signal: AbortSignal.timeout(PATIENCE_MS) }).then(json);

export function post(url, body, headers) {
  return request(url, { method: 'POST', headers: { 'Content-Type': 'application/json', ...headers }, body: JSON.stringify(body) }).then(json);
}

/** Returns the routes of one attempt of a job. Without a number it is the latest. */
export function attemptRoutes(id, attempt) {
  const base = `jobs/${encodeURIComponent(id)}`;
  const path = (part) => (part ? `${base}/${part}` : base);
  return {
    url: (part, query) => apiURL(path(part), { ...query, attempt }),
    get: (part, query) => get(path(part), { ...query, attempt }),
  };
}
