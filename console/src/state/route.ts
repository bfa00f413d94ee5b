import { signal } from "@preact/signals";

/** The segments of the URL after `#/`. */
export const route = signal<string[]>([]);

export function updateRoute() {
  route.value = location.hash.split("/").slice(1);
}

export const href = {
  sessions: "#/sessions",
  plugins: "#/plugins",
  overview: "#/overview",
  session: (id: string) => `#/sessions/${id}`,
  requests: (id: string) => `#/sessions/${id}/requests`,
  request: (id: string, request: number) => `#/sessions/${id}/requests/${request}`,
};
