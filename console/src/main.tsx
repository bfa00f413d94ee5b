import { render } from "preact";
import { client, signIn, takeTokenFromUrl } from "./state/auth";
import { updateRoute } from "./state/route";
import { readStorage } from "./state/storage";
import { App } from "./views/App";

function navigate(fallback: string | null) {
  const token = takeTokenFromUrl() ?? fallback;
  if (token !== null) void signIn(token);
  updateRoute();
}

navigate(readStorage("token"));
addEventListener("hashchange", () => navigate(null));
addEventListener("online", () => client.value?.retryNow());
render(<App />, document.body);
