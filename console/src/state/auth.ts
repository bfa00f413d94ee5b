import { signal } from "@preact/signals";
import { Client } from "../protocol/client";
import { baseUrl, readStorage, writeStorage } from "./storage";

export const client = signal<Client | null>(null);
/** Why the last token was rejected. */
export const signInError = signal<string | null>(null);

/** Connects with `token`. Resolves when the client is closed or the token is rejected. */
export async function signIn(token: string) {
  client.value?.close();
  const newClient = new Client(new URL("acp", baseUrl), token);
  client.value = newClient;
  signInError.value = null;
  // Store the token only after it has worked, so that a bad token never replaces a good one.
  const unsubscribe = newClient.identity.subscribe((identity) => {
    if (identity) writeStorage("token", token);
  });
  const error = await newClient.run();
  unsubscribe();
  if (client.value !== newClient) return;
  if (readStorage("token") === token) writeStorage("token", null);
  client.value = null;
  signInError.value = error;
}

export function signOut() {
  client.value?.close();
  client.value = null;
  writeStorage("token", null);
}

/** Returns the token of a sign-in link, and removes it from the URL and the tab's history. */
export function takeTokenFromUrl(): string | null {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.search);
  return token;
}
