/** The base URL of the server's router, including any prefix that it is mounted under. */
export const baseUrl = new URL("..", import.meta.url);

const storageKey = (name: string) => `onbook:${baseUrl.pathname}:${name}`;

// A browser may block local storage. Errors are ignored, and values then last only until the page
// is closed.

export function readStorage(name: string): string | null {
  try {
    return localStorage.getItem(storageKey(name));
  } catch {
    return null;
  }
}

export function writeStorage(name: string, value: string | null) {
  try {
    if (value === null) localStorage.removeItem(storageKey(name));
    else localStorage.setItem(storageKey(name), value);
  } catch {}
}
