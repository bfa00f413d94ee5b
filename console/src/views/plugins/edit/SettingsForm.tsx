import { useId, useState } from "preact/hooks";
import type { Plugin, PluginSetting } from "../../../protocol/plugins";
import { href } from "../../../state/route";
import { Badge } from "../../../ui/components";
import { labelInvisible } from "../../../ui/PlainText";
import { usePropose } from "../plan/proposal";

export function SettingsForm({ plugin: { id, settings } }: { plugin: Plugin }) {
  const propose = usePropose();
  // Only edited settings are sent, so another admin's change to a different one is kept.
  const [edits, setEdits] = useState(new Map<string, string>());
  const submit = (event: Event) => {
    event.preventDefault();
    const values = Object.fromEntries([...edits].map(([name, value]) => [name, value || null]));
    propose({
      title: `Configure ${id}`,
      reportTitle: `Configured ${id}`,
      change: { op: "configure", id, settings: values },
    });
  };
  return (
    <form class="card stack" aria-labelledby="settings-title" onSubmit={submit}>
      <h2 id="settings-title">Settings of {id}</h2>
      <p class="muted">An empty field uses the plugin's default.</p>
      {settings.map((setting) => (
        <SettingField
          key={setting.name}
          setting={setting}
          value={edits.get(setting.name) ?? setting.value ?? ""}
          onInput={(value) => setEdits((edits) => new Map(edits).set(setting.name, value))}
        />
      ))}
      <div class="row end">
        <a class="button" href={href.plugins}>
          Discard
        </a>
        <button type="submit" class="primary" disabled={edits.size === 0}>
          Show plan
        </button>
      </div>
    </form>
  );
}

interface SettingFieldProps {
  setting: PluginSetting;
  value: string;
  onInput(value: string): void;
}

function SettingField({ setting, value, onInput }: SettingFieldProps) {
  const id = useId();
  const { name, kind, secret, required, description } = setting;
  const control = {
    id,
    value,
    "aria-describedby": `${id}-description`,
    onInput: (event: { currentTarget: { value: string } }) => onInput(event.currentTarget.value),
  };
  return (
    <div class="field">
      <div class="row wrap">
        {secret ? name : <label for={id}>{name}</label>}
        {required && <Badge>required</Badge>}
        {secret && <Badge tone="violet">secret</Badge>}
      </div>
      <small id={`${id}-description`}>{labelInvisible(description)}</small>
      {secret && (
        <small>
          Only the host can set a secret, in <code>plugin_secrets</code>.
        </small>
      )}
      {!secret && kind === "boolean" && (
        <select {...control}>
          <option value="">{setting.default ? `Default (${setting.default})` : "Not set"}</option>
          <option value="true">true</option>
          <option value="false">false</option>
        </select>
      )}
      {!secret && kind !== "boolean" && (
        <input {...control} placeholder={setting.default ?? undefined} />
      )}
    </div>
  );
}
