import type { PromptSource } from "../../protocol/types";

const SOURCE_STYLES: Record<string, { label: string; tone: string }> = {
  instructions: { label: "Host instructions", tone: "slate" },
  builtin: { label: "Built-in", tone: "slate" },
  template: { label: "Template", tone: "slate" },
  agents_md: { label: "AGENTS.md", tone: "blue" },
  skills: { label: "Skills", tone: "green" },
  plugin: { label: "Plugin", tone: "violet" },
};

export const sourceStyle = ({ source }: PromptSource) =>
  SOURCE_STYLES[source] ?? { label: source, tone: "slate" };

export const isSameSource = (a: PromptSource, b: PromptSource) =>
  a.source === b.source && a.name === b.name;

export function sourceName(part: PromptSource): string {
  const { label } = sourceStyle(part);
  if (part.name !== null) return `${label} ${part.name}`;
  const isHeading = part.source === "plugin" || part.source === "agents_md";
  return isHeading ? `${label} heading` : label;
}
