//! The settings that a manifest declares: Claude Code's `userConfig`, and Gemini CLI's `settings`.

use onbook_protocol::{Error, PluginSetting, SettingKind};
use serde::Deserialize;
use serde_json::Value;

use super::{builder::PluginBuilder, json::from_object};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DeclaredSetting {
    #[serde(rename = "type")]
    kind: Option<String>,
    description: Option<String>,
    #[serde(alias = "name")]
    title: Option<String>,
    #[serde(default)]
    required: bool,
    #[serde(default)]
    sensitive: bool,
    #[serde(default)]
    multiple: bool,
    default: Option<Value>,
    env_var: Option<String>,
}

pub fn read_user_config(builder: &mut PluginBuilder) {
    match builder.field("userConfig") {
        Some(Value::Object(settings)) => {
            for (name, declared) in settings {
                let variable = format!("CLAUDE_PLUGIN_OPTION_{}", name.to_ascii_uppercase());
                add(
                    builder,
                    from_object(declared).and_then(|it| setting(name, variable, it)),
                    name,
                );
            }
        }
        Some(_) => {
            builder.warn("manifest-field", "`userConfig` is left out; write it as an object".into())
        }
        None => {}
    }
}

/// Each is known by its variable.
pub fn read_gemini_settings(builder: &mut PluginBuilder) {
    for value in builder.values("settings") {
        let read = from_object(value).and_then(|declared: DeclaredSetting| {
            let name = declared.env_var.clone().ok_or("it has no `envVar`")?;
            setting(&name, name.clone(), declared)
        });
        add(builder, read, value["name"].as_str().unwrap_or_default());
    }
}

fn add(builder: &mut PluginBuilder, read: Result<PluginSetting, String>, name: &str) {
    match read {
        Ok(setting) => builder.plugin.settings.push(setting),
        Err(cause) => {
            let message = format!("the setting {} is left out: {cause}", Error::quote(name));
            builder.warn("setting-invalid", message);
        }
    }
}

fn setting(
    name: &str,
    variable: String,
    declared: DeclaredSetting,
) -> Result<PluginSetting, String> {
    let is_identifier = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if !is_identifier {
        return Err("its name may have only letters, digits and `_`".into());
    }
    let kind = match declared.kind.as_deref() {
        Some("number") if !declared.multiple => SettingKind::Number,
        Some("boolean") if !declared.multiple => SettingKind::Boolean,
        _ => SettingKind::String,
    };
    let description = declared.description.or(declared.title).unwrap_or_default();
    let DeclaredSetting { required, sensitive, default, .. } = declared;
    let mut setting = PluginSetting::new(
        name.into(),
        description,
        kind,
        required,
        sensitive,
        variable,
        None,
        None,
    );
    setting.default = default.filter(|_| !sensitive).map(|value| as_text(&value));
    if let Some(default) = &setting.default {
        setting.check(default).map_err(|error| format!("as to its default, {error}"))?;
    }
    Ok(setting)
}

fn as_text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(as_text)).join(","),
        other => other.to_string(),
    }
}
