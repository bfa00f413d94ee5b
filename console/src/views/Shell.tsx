import type { ComponentChildren } from "preact";
import { useEffect, useRef } from "preact/hooks";
import { signOut } from "../state/auth";
import { href, route } from "../state/route";
import { cycleTheme, theme } from "../state/theme";
import { useClient } from "../ui/hooks";
import { Icon } from "../ui/Icon";

const SECTIONS = [
  ["sessions", "Sessions"],
  ["plugins", "Plugins"],
  ["overview", "Overview"],
] as const;

export function Shell({ children }: { children: ComponentChildren }) {
  const main = useRef<HTMLElement>(null);
  const [section = "sessions", id] = route.value;
  // Focus the main area after navigation, so that screen readers and Tab start at its top.
  // A focus that is already inside it stays, such as on a tab or a report.
  useEffect(() => {
    if (!main.current?.contains(document.activeElement)) main.current?.focus();
  }, [section, id]);
  return (
    <div class="shell">
      <header class="sidebar">
        <Brand />
        <nav aria-label="Console">
          {SECTIONS.map(([name, label]) => (
            <a key={name} href={href[name]} aria-current={name === section ? "page" : undefined}>
              <Icon name={name} />
              {label}
            </a>
          ))}
        </nav>
        <Account />
      </header>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: the keyboard must be able to scroll it */}
      <main ref={main} tabIndex={0}>
        <ReconnectingBanner />
        <PermissionBanner />
        {children}
      </main>
    </div>
  );
}

export function Brand() {
  return (
    <span class="brand">
      <Icon name="book" />
      Onbook
    </span>
  );
}

function Account() {
  const identity = useClient().identity.value;
  const themeLabel = `Theme: ${theme.value}`;
  return (
    <div class="account">
      <p class="grow">
        <strong>{identity?.tenant}</strong>
        <span>{[identity?.user, identity?.role].filter(Boolean).join(" · ")}</span>
      </p>
      <button
        type="button"
        class="ghost"
        aria-label={themeLabel}
        title={themeLabel}
        onClick={cycleTheme}
      >
        <Icon name={theme.value} />
      </button>
      <button type="button" class="ghost" aria-label="Sign out" title="Sign out" onClick={signOut}>
        <Icon name="signOut" />
      </button>
    </div>
  );
}

function ReconnectingBanner() {
  const client = useClient();
  if (client.online.value) return null;
  return (
    <div class="alert warning banner" role="status">
      <span>
        <strong>Reconnecting…</strong> {client.connectionError.value ?? "The connection was lost."}
      </span>
      <button type="button" onClick={() => client.retryNow()}>
        Try now
      </button>
    </div>
  );
}

/**
 * Announces a permission request whose conversation is not on screen. Without the banner, the turn
 * would wait unnoticed until the request timed out.
 */
function PermissionBanner() {
  const [, id, tab] = route.value;
  const visibleSessionId = tab ? undefined : id;
  const permissions = useClient().pendingPermissions.value;
  const permission = permissions.find(({ sessionId }) => sessionId !== visibleSessionId);
  if (!permission) return null;
  return (
    <div class="alert blue banner" role="status">
      <span class="truncate">
        <strong>An agent asks for permission:</strong> {permission.toolCall.title}
      </span>
      <a href={href.session(permission.sessionId)}>Go to its conversation</a>
    </div>
  );
}
