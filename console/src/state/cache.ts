import { type Signal, signal } from "@preact/signals";
import type { Client } from "../protocol/client";

const cachesByClient = new WeakMap<Client, Map<string, Signal>>();

/**
 * Returns the signal cached under `key`, creating it on first use. There is one cache per client,
 * so a value survives when its view unmounts and is dropped at sign-out.
 */
export function cachedSignal<T>(client: Client, key: string, initialValue: T): Signal<T> {
  const cache = cachesByClient.get(client) ?? new Map<string, Signal>();
  cachesByClient.set(client, cache);
  const value = cache.get(key) ?? signal(initialValue);
  cache.set(key, value);
  return value;
}
