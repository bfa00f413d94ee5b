import { type Signal, useSignal } from "@preact/signals";
import { createContext } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
import type { Client } from "../protocol/client";
import { DisconnectedError } from "../protocol/rpc";

export const ClientContext = createContext<Client | null>(null);

export function useClient(): Client {
  const client = useContext(ClientContext);
  if (!client) throw new Error("useClient must be called inside a ClientContext provider");
  return client;
}

export function useIsAdmin() {
  const role = useClient().identity.value?.role;
  return role === "admin" || role === "operator";
}

export interface Query<T> {
  data?: T;
  error?: string;
  refresh(): void;
}

/**
 * Fetches data on mount, when `deps` change, after a reconnect, and every `pollMs` while the page
 * is visible. The previous result stays available until a new one arrives.
 */
export function useQuery<T>(
  load: (client: Client) => Promise<T>,
  deps: unknown[],
  pollMs?: number,
): Query<T> {
  const client = useClient();
  const online = client.online.value;
  const [result, setResult] = useState<{ data?: T; error?: string }>({});
  const [refreshCount, setRefreshCount] = useState(0);
  useEffect(() => {
    let active = online;
    let timer: number | undefined;
    const run = async (isPoll: boolean) => {
      try {
        if (!isPoll || !document.hidden) {
          const data = await load(client);
          if (active) setResult({ data });
        }
      } catch (error) {
        if (active && !(error instanceof DisconnectedError)) {
          setResult({ error: errorMessage(error) });
        }
      }
      if (active && pollMs) timer = window.setTimeout(run, pollMs, true);
    };
    if (online) void run(false);
    return () => {
      active = false;
      clearTimeout(timer);
    };
  }, [client, online, refreshCount, pollMs, ...deps]);
  return { ...result, refresh: () => setRefreshCount((count) => count + 1) };
}

/** Runs an async user action, and tracks whether it is running and how it failed. */
export function useAction() {
  const online = useClient().online.value;
  const [state, setState] = useState<{ running?: boolean; error?: string }>({});
  const run = async (action: () => Promise<void>) => {
    setState({ running: true });
    try {
      await action();
      setState({});
    } catch (error) {
      setState({ error: errorMessage(error) });
    }
  };
  const { running = false, error } = state;
  return { run, running, busy: running || !online, error };
}

/**
 * Cursor pagination, held as a stack of the cursors at which pages start. Pass `savedCursors` to
 * preserve the position after the component unmounts.
 */
export function usePagination<Cursor>(savedCursors?: Signal<Cursor[]>) {
  const localCursors = useSignal<Cursor[]>([]);
  const cursors = savedCursors ?? localCursors;
  const setCursors = (next: Cursor[]) => {
    cursors.value = next;
  };
  return {
    cursor: cursors.value.at(-1),
    pageNumber: cursors.value.length + 1,
    forward: (cursor: Cursor) => setCursors([...cursors.value, cursor]),
    back: () => setCursors(cursors.value.slice(0, -1)),
    reset: () => setCursors([]),
  };
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Onbook`;
  }, [title]);
}

export const errorMessage = (error: unknown) =>
  error instanceof Error ? error.message : String(error);
