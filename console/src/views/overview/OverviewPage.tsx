import { ratio, totalTurns } from "../../state/samples";
import { formatCompact, formatCount, formatDuration, formatPercent } from "../../ui/format";
import { useTitle } from "../../ui/hooks";
import { AdminOnly, QueryResult } from "../../ui/placeholders";
import { Plot } from "./Plot";
import { useSamples } from "./Sampler";
import { TurnTimeHistogram } from "./TurnTimeHistogram";

export function OverviewPage() {
  useTitle("Overview");
  return (
    <div class="page">
      <div class="page-header">
        <h1>
          Overview <small>for this tenant, since this server loaded it</small>
        </h1>
      </div>
      <AdminOnly reason="The overview counts the sessions and tokens of every user.">
        <StatsPlots />
      </AdminOnly>
    </div>
  );
}

function StatsPlots() {
  return (
    <QueryResult query={useSamples()} subject="the counters">
      {({ stats, points }) => {
        const meanMs = ratio(stats.turnSeconds * 1000, totalTurns(stats));
        const cacheShare = ratio(stats.tokens.cached, stats.tokens.input);
        return (
          <div class="plots">
            <Plot
              title="Live sessions"
              headline={formatCount(stats.liveSessions)}
              points={points}
              series={{ sessions: "in memory", running: "in a turn" }}
              format={formatCompact}
            />
            <Plot
              title="Turns"
              headline={formatCount(totalTurns(stats))}
              points={points}
              series={{ turnsPerSecond: "finished per second" }}
              format={formatCompact}
            />
            <Plot
              title="Mean turn time"
              headline={meanMs === null ? "–" : formatDuration(meanMs)}
              points={points}
              series={{ meanTurnMs: "for recent turns" }}
              format={formatDuration}
            />
            <Plot
              title={stats.tokens.estimated ? "Tokens, partly estimated" : "Tokens"}
              headline={formatCompact(stats.tokens.input + stats.tokens.output)}
              points={points}
              series={{ inputPerSecond: "in per second", outputPerSecond: "out per second" }}
              format={formatCompact}
            />
            <Plot
              title="Cache share"
              headline={cacheShare === null ? "–" : formatPercent(cacheShare)}
              points={points}
              series={{ cacheShare: "of recent input tokens" }}
              format={formatPercent}
            />
            <TurnTimeHistogram buckets={stats.turnTimes} />
          </div>
        );
      }}
    </QueryResult>
  );
}
