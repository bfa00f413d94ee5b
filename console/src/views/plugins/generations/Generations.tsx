import type { PluginList } from "../../../protocol/plugins";
import { href } from "../../../state/route";
import { ServerDiff } from "../../../ui/Diff";
import { useQuery } from "../../../ui/hooks";
import { QueryResult } from "../../../ui/placeholders";
import { ItemChanges } from "../ItemChanges";
import { ToolChangeList } from "../ToolChangeList";
import { GenerationSelect } from "./GenerationSelect";
import { RollbackButton } from "./RollbackButton";

/** Compares two kept generations, by default the last two, and offers a rollback to the first. */
export function Generations(props: { list: PluginList; from?: number; to?: number }) {
  const { list } = props;
  const from = props.from ?? Math.max(list.oldestGeneration, list.generation - 1);
  const to = props.to ?? list.generation;
  const compare = (from: number, to: number) => location.replace(href.comparison(from, to));
  return (
    <>
      <div class="row wrap generation-choice">
        <GenerationSelect
          label="From"
          list={list}
          value={from}
          onChange={(from) => compare(from, to)}
        />
        <GenerationSelect label="To" list={list} value={to} onChange={(to) => compare(from, to)} />
        {from >= list.oldestGeneration && from < list.generation && (
          <RollbackButton generation={from} />
        )}
      </div>
      <ComparisonView key={`${from}/${to}`} from={from} to={to} />
    </>
  );
}

function ComparisonView({ from, to }: { from: number; to: number }) {
  const query = useQuery((client) => client.call("_onbook/plugin/compare", { from, to }), []);
  return (
    <QueryResult query={query} subject="the comparison">
      {({ changes, prompt, startSkills, tools }) => (
        <section class="card stack" aria-label="Comparison">
          <h2>
            From generation {from} to {to}
          </h2>
          {changes.length === 0 && (
            <p class="muted">They have the same plugins and tenant files.</p>
          )}
          <ItemChanges changes={changes} />
          {prompt && <ServerDiff name="System prompt of a new session" diff={prompt} />}
          {startSkills && <ServerDiff name="Skills that sessions start with" diff={startSkills} />}
          <ToolChangeList tools={tools} />
        </section>
      )}
    </QueryResult>
  );
}
