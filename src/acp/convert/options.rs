//! A session's modes and config options in ACP.

use agent_client_protocol_schema::v1::{
    SessionConfigOption, SessionConfigOptionCategory, SessionConfigSelectOption, SessionMode,
    SessionModeState,
};
use onbook_protocol::{Effort, Error, Mode, PluginUpdates, Profile, Result, SessionSummary};

use crate::{
    acp::client::Client,
    api::{Session, Tenant},
};

/// The choice that leaves the effort to the host, the profile and the model.
const DEFAULT_EFFORT: &str = "default";

pub fn modes(tenant: &Tenant, session: &SessionSummary) -> SessionModeState {
    let to_acp = |mode: &Mode| SessionMode::new(mode.id.to_string(), &mode.name);
    SessionModeState::new(session.mode.to_string(), tenant.modes().iter().map(to_acp).collect())
}

/// The session's config options, with their current values.
pub fn config(client: &Client, session: &SessionSummary) -> Vec<SessionConfigOption> {
    let tenant = &client.access.tenant;
    vec![
        mode_option(tenant, session),
        model_option(tenant, session),
        plugin_updates_option(client, session),
        profile_option(client, session),
        effort_option(session),
    ]
}

pub async fn set(client: &Client, session: &Session, option: &str, value: &str) -> Result<()> {
    match option {
        "mode" => session.set_mode(value).await,
        "model" => session.set_model(value).await,
        "plugin_updates" => {
            let choice = value.parse()?;
            client.access.check_plugin_updates(choice)?;
            session.set_plugin_updates(choice).await
        }
        "profile" => {
            client.access.check_profile(value)?;
            session.set_profile(value).await
        }
        "effort" if value == DEFAULT_EFFORT => session.set_user_effort(None).await,
        "effort" => session.set_user_effort(Some(value.parse()?)).await,
        _ => {
            let option = Error::quote(option);
            Err(Error::invalid(format!(
                "no option {option}: use mode, model, plugin_updates, profile or effort"
            )))
        }
    }
}

fn mode_option(tenant: &Tenant, session: &SessionSummary) -> SessionConfigOption {
    let modes = tenant.modes();
    let choices: Vec<_> = modes.iter().map(|mode| choice(mode.id.as_str(), &mode.name)).collect();
    SessionConfigOption::select("mode", "Mode", session.mode.to_string(), choices)
        .category(SessionConfigOptionCategory::Mode)
}

fn model_option(tenant: &Tenant, session: &SessionSummary) -> SessionConfigOption {
    let models = tenant.models();
    // If the tenant no longer has the session's model, the session uses the default one.
    let chosen = session.model.as_ref().filter(|name| models.contains(name));
    let current = chosen.or(models.first()).cloned().unwrap_or_default();
    let choices: Vec<_> = models.iter().map(|name| choice(name, name)).collect();
    SessionConfigOption::select("model", "Model", current, choices)
        .category(SessionConfigOptionCategory::Model)
}

fn plugin_updates_option(client: &Client, session: &SessionSummary) -> SessionConfigOption {
    let fixed = client.access.tenant.fixed_plugin_updates();
    let current = fixed.unwrap_or(session.plugin_updates);
    let allowed = if fixed.is_some() { fixed.as_slice() } else { PluginUpdates::ALL };
    let is_offered = |value: &&PluginUpdates| {
        **value == current || client.access.check_plugin_updates(**value).is_ok()
    };
    let choices: Vec<_> = allowed
        .iter()
        .filter(is_offered)
        .map(|value| choice(value.as_str(), value.as_str()))
        .collect();
    SessionConfigOption::select("plugin_updates", "Plugin updates", current.as_str(), choices)
}

fn profile_option(client: &Client, session: &SessionSummary) -> SessionConfigOption {
    let current = session.profile.clone().unwrap_or_else(|| Profile::DEFAULT.to_owned());
    let mut names = client.access.tenant.profiles();
    names.retain(|name| client.access.check_profile(name).is_ok());
    // It may be the project's, or have gone.
    if !names.contains(&current) {
        names.push(current.clone());
    }
    let choices: Vec<_> = names.iter().map(|name| choice(name, name)).collect();
    SessionConfigOption::select("profile", "Profile", current, choices)
}

fn effort_option(session: &SessionSummary) -> SessionConfigOption {
    let current = session.settings.effort.map_or(DEFAULT_EFFORT, Effort::as_str);
    let levels = Effort::ALL.iter().map(|effort| effort.as_str());
    let choices: Vec<_> =
        [DEFAULT_EFFORT].into_iter().chain(levels).map(|id| choice(id, id)).collect();
    SessionConfigOption::select("effort", "Reasoning effort", current, choices)
        .category(SessionConfigOptionCategory::ThoughtLevel)
}

fn choice(id: &str, name: &str) -> SessionConfigSelectOption {
    SessionConfigSelectOption::new(id.to_owned(), name)
}
