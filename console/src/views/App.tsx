import { useErrorBoundary } from "preact/hooks";
import { client } from "../state/auth";
import { route } from "../state/route";
import { ClientContext, useIsAdmin } from "../ui/hooks";
import { Alert } from "../ui/placeholders";
import { OverviewPage } from "./overview/OverviewPage";
import { Sampler } from "./overview/Sampler";
import { PluginsPage } from "./plugins/PluginsPage";
import { SessionsPage } from "./SessionsPage";
import { Shell } from "./Shell";
import { SignIn } from "./SignIn";
import { SessionPage } from "./session/SessionPage";

export function App() {
  if (!client.value?.identity.value) return <SignIn />;
  const [section, id] = route.value;
  return (
    <ClientContext.Provider value={client.value}>
      <Shell>
        <Page key={section === "plugins" ? section : `${section}/${id}`} />
      </Shell>
    </ClientContext.Provider>
  );
}

function Page() {
  const [error] = useErrorBoundary();
  const isAdmin = useIsAdmin();
  const [section, id] = route.value;
  if (error) return <Alert>This view could not be rendered: {String(error)}</Alert>;
  if (section === "overview") return <OverviewPage />;
  return (
    <>
      {isAdmin && <Sampler />}
      {renderPage(section, id)}
    </>
  );
}

function renderPage(section?: string, sessionId?: string) {
  if (section === "plugins") return <PluginsPage />;
  if (sessionId) return <SessionPage id={sessionId} />;
  return <SessionsPage />;
}
