import { render } from "preact";
import { client, signIn, takeTokenFromUrl } from "./state/auth";
import { updateRoute } from "./state/route";
import { readStorage } from "./state/storage";
import { App } from "./views/App";

/** Signs in with the token in the URL, or else with `storedToken`, and updates the route. */
function handleLocation(storedToken: string | null) {
  const token = takeTokenFromUrl() ?? storedToken;
  if (token !== null) void signIn(token);
  updateRoute();
}

handleLocation(readStorage("token"));
addEventListener("hashchange", () => handleLocation(null));
addEventListener("online", () => client.value?.retryNow());
render(<App />, document.body);
