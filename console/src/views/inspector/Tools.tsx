import { Fragment } from "preact";
import type { ModelRequest } from "../../protocol/types";
import { ChangeBadge, Collapsible } from "../../ui/components";
import { formatJson } from "../../ui/format";
import { labelInvisible, PlainText } from "../../ui/PlainText";
import { PrefixEndMarker } from "./CachedPrefix";

export function Tools({ request }: { request: ModelRequest }) {
  const { tools, change } = request;
  const added = change.previous === null ? [] : change.toolsAdded;
  return (
    <section aria-label="Tools">
      <h2>
        Tools <small>{tools.length}</small>
      </h2>
      <div class="collapsible-list">
        {tools.map(({ name, description, schema }, index) => (
          <Fragment key={name}>
            <PrefixEndMarker request={request} section="tools" index={index} />
            <Collapsible
              summary={
                <>
                  <code>{name}</code> <span class="grow truncate muted">{description}</span>
                  {added.includes(name) && <ChangeBadge kind="added" />}
                  {change.toolsChanged.includes(name) && <ChangeBadge kind="changed" />}
                </>
              }
            >
              <p class="pre-wrap">{labelInvisible(description)}</p>
              <PlainText text={formatJson(schema)} />
            </Collapsible>
          </Fragment>
        ))}
        <PrefixEndMarker request={request} section="tools" index={tools.length} />
      </div>
    </section>
  );
}
