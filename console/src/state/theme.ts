import { effect, signal } from "@preact/signals";
import { readStorage, writeStorage } from "./storage";

const THEMES = ["system", "light", "dark"] as const;

export const theme = signal(THEMES.find((name) => name === readStorage("theme")) ?? "system");

effect(() => {
  document.documentElement.dataset.theme = theme.value;
});

export function cycleTheme() {
  const nextIndex = THEMES.indexOf(theme.value) + 1;
  theme.value = THEMES[nextIndex] ?? "system";
  writeStorage("theme", theme.value);
}
