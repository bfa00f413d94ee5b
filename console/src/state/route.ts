import { signal } from "@preact/signals";

/** The segments of the URL after `#/`. */
export const route = signal<string[]>([]);

export function updateRoute() {
  route.value = location.hash.split("/").slice(1);
}

export const href = {
  sessions: "#/sessions",
  plugins: "#/plugins",
  newPlugin: "#/plugins/new",
  editPlugin: (id: string) => `#/plugins/edit/${id}`,
  pluginSettings: (id: string) => `#/plugins/settings/${id}`,
  marketplace: "#/plugins/marketplace",
  generations: "#/plugins/generations",
  comparison: (from: number, to: number) => `#/plugins/generations/${from}/${to}`,
  currentExposure: "#/plugins/exposure",
  exposure: (generation: number) => `#/plugins/exposure/${generation}`,
  overview: "#/overview",
  session: (id: string) => `#/sessions/${id}`,
  requests: (id: string) => `#/sessions/${id}/requests`,
  request: (id: string, request: number) => `#/sessions/${id}/requests/${request}`,
};
