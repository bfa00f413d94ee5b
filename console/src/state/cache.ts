import { type Signal, signal } from "@preact/signals";
import type { Client } from "../protocol/client";

const cachesByClient = new WeakMap<Client, Map<string, Signal>>();

/** A value that outlives the view that shows it, and ends with the sign-in. */
export function cachedSignal<T>(client: Client, key: string, initialValue: T): Signal<T> {
  const cache = cachesByClient.get(client) ?? new Map<string, Signal>();
  const value = cache.get(key) ?? signal(initialValue);
  cachesByClient.set(client, cache.set(key, value));
  return value;
}
