import type { ItemChange } from "../../protocol/plugins";
import { ChangeBadge } from "../../ui/components";
import { labelInvisible } from "../../ui/PlainText";
import { describeSource, shortCommit } from "./source";

/** The plugins and tenant files that a plan, a report or a comparison names. */
export function ItemChanges({ changes }: { changes: ItemChange[] }) {
  if (changes.length === 0) return null;
  return (
    <ul class="badge-list" aria-label="Changed items">
      {changes.map((item) => (
        <li key={item.kind + item.name}>
          <ChangeBadge kind={item.change} />{" "}
          <div class="grow">
            <strong>{labelInvisible(item.name)}</strong> {labelInvisible(describeVersions(item))}{" "}
            <span class="muted">{labelInvisible(describeOrigin(item))}</span>
            {item.settings.map(({ name, from, to }) => (
              <p key={name}>{labelInvisible(`${name}: ${quote(from)} → ${quote(to)}`)}</p>
            ))}
            {item.previousSource && (
              <p class="alert warning replaced-source">
                <span>
                  <strong>Another source.</strong> This replaces the plugin from{" "}
                  {labelInvisible(describeSource(item.previousSource))}.
                </span>
              </p>
            )}
          </div>
        </li>
      ))}
    </ul>
  );
}

function describeVersions({ fromVersion, toVersion }: ItemChange): string {
  if (fromVersion && toVersion && fromVersion !== toVersion) return `${fromVersion} → ${toVersion}`;
  return toVersion ?? fromVersion ?? "";
}

function quote(value: string | null): string {
  return value === null ? "unset" : JSON.stringify(value);
}

function describeOrigin({ kind, source, commit }: ItemChange): string {
  if (kind === "file") return "tenant file";
  if (!source) return "";
  const origin = `from ${describeSource(source)}`;
  return commit ? `${origin} at ${shortCommit(commit)}` : origin;
}
