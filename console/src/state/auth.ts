import { signal } from "@preact/signals";
import { Client } from "../protocol/client";
import { baseUrl, readStorage, writeStorage } from "./storage";

export const client = signal<Client | null>(null);
/** Why the server turned the last token away. */
export const signInError = signal<string | null>(null);

export async function signIn(token: string) {
  client.value?.close();
  const newClient = new Client(new URL("acp", baseUrl), token);
  client.value = newClient;
  signInError.value = null;
  // Only a token that has worked may replace the one that is kept.
  const unsubscribe = newClient.identity.subscribe(
    (identity) => identity && writeStorage("token", token),
  );
  const reason = await newClient.run();
  unsubscribe();
  if (client.value !== newClient) return;
  if (readStorage("token") === token) writeStorage("token", null);
  client.value = null;
  signInError.value = reason;
}

export function signOut() {
  client.value?.close();
  client.value = null;
  writeStorage("token", null);
}

/** Takes the token out of a sign-in link, and out of the address and the tab's history. */
export function takeTokenFromUrl(): string | null {
  const token = new URLSearchParams(location.hash.slice(1)).get("token");
  if (token !== null) history.replaceState(null, "", location.pathname + location.search);
  return token;
}
