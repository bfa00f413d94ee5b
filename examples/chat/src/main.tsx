// A chat page for Onbook, built on the AI SDK's `useChat`.
//
// 1. Add `allowed_origins = ["http://localhost:5173"]` to `[server]` in onbook.toml.
// 2. Run `onbook token create --role user --user ann`, and then `onbook serve`.
// 3. Run `npm ci` and `npm start` here, and open http://localhost:5173/#token=TOKEN.
//
// The fragment may also have `&server=URL`, and `&chat=ID` to open a session that exists.

import { createRoot } from "react-dom/client";
import { ChatPage } from "./chat-page.tsx";
import { readSettings } from "./settings.ts";

const settings = readSettings();
// A browser does not load a page again when only its fragment changes.
addEventListener("hashchange", () => location.reload());

createRoot(document.body).render(
  settings ? <ChatPage settings={settings} /> : <p>Add #token=TOKEN to this page's address.</p>,
);
