import { generateId } from "ai";

export type Settings = { server: string; token: string; chatId: string };

/** Moves the settings from the URL's fragment to sessionStorage. Undefined if there is no token. */
export function readSettings(): Settings | undefined {
  const fragment = new URLSearchParams(location.hash.slice(1));
  // A link that names a server must bring its own token, or it could send the stored one anywhere.
  if (fragment.has("token") || fragment.has("server")) sessionStorage.clear();
  for (const name of ["token", "server", "chat"]) {
    const value = fragment.get(name);
    if (value) sessionStorage.setItem(name, value);
  }
  history.replaceState(null, "", location.pathname + location.search);

  const token = sessionStorage.getItem("token");
  if (!token) return undefined;
  const chatId = sessionStorage.getItem("chat") ?? generateId();
  sessionStorage.setItem("chat", chatId);
  return { server: sessionStorage.getItem("server") ?? "http://127.0.0.1:7420", token, chatId };
}
