// The views under `#/plugins/`, and the tabs that lead to them.

import type { PluginList } from "../../protocol/plugins";
import { href, route } from "../../state/route";
import { Alert } from "../../ui/placeholders";
import { InstalledPluginEditor, PluginEditor } from "./edit/PluginEditor";
import { SettingsForm } from "./edit/SettingsForm";
import { Exposure } from "./generations/Exposure";
import { parseGeneration } from "./generations/GenerationSelect";
import { Generations } from "./generations/Generations";
import { Marketplace } from "./Marketplace";

const TABS = [
  { label: "Installed", link: href.plugins, views: ["", "new", "edit", "settings"] },
  { label: "Marketplace", link: href.marketplace, views: ["marketplace"] },
  { label: "Generations", link: href.generations, views: ["generations"] },
  { label: "Exposure", link: href.currentExposure, views: ["exposure"] },
];

export function PluginTabs() {
  const [, view = ""] = route.value;
  return (
    <nav class="tabs" aria-label="Plugins">
      {TABS.map(({ label, link, views }) => (
        <a key={label} href={link} aria-current={views.includes(view) ? "page" : undefined}>
          {label}
        </a>
      ))}
    </nav>
  );
}

export function Subview({ list }: { list: PluginList }) {
  const [, view, first = "", second] = route.value;
  switch (view) {
    case "new":
      return <PluginEditor />;
    case "edit":
      return <InstalledPluginEditor key={first} id={first} />;
    case "settings": {
      const plugin = list.plugins.find(({ id }) => id === first);
      if (!plugin) return <Alert>No plugin named {first} is installed.</Alert>;
      return <SettingsForm key={first} plugin={plugin} />;
    }
    case "marketplace":
      return <Marketplace installed={list.plugins} />;
    case "generations":
      return <Generations list={list} from={parseGeneration(first)} to={parseGeneration(second)} />;
    case "exposure":
      return <Exposure list={list} generation={parseGeneration(first)} />;
    default:
      return <Alert>There is no such view.</Alert>;
  }
}
