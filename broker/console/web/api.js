// The admin API. Credentials stay in this module's memory, so a reload asks for them again.

let authorization = '';

export class Refusal extends Error {
  constructor(message, status, challenges = '') {
    super(message);
    this.status = status;
    this.challenges = challenges;
  }
}

export const loggedIn = () => authorization !== '';

export function usePassword(user, password) {
  authorization = 'Basic ' + btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
}

export function useToken(token) {
  authorization = 'Bearer ' + token.trim();
}

export function logOut() {
  authorization = '';
}

// query leaves out the parameters that have no value.
export function query(parameters) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
  return text && '?' + text;
}

export async function get(path, parameters = {}) {
  const headers = { 'X-Requested-With': 'console', ...(loggedIn() && { Authorization: authorization }) };
  const reply = await fetch(path + query(parameters), { headers, signal: AbortSignal.timeout(30000) }).catch(() => {
    throw new Refusal('The node does not answer.', 0);
  });
  const body = await reply.json().catch(() => ({ error: `The node answered with status ${reply.status}.` }));
  if (!reply.ok) throw new Refusal(body.error, reply.status, reply.headers.get('WWW-Authenticate') ?? '');
  return body;
}
