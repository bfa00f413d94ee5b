//! Chooses the model and the settings for an agent's request.

use std::sync::Arc;

use onbook_protocol::{ChosenSettings, Error, ModelSettings, Result};

use crate::{
    ports::Model,
    state::{AgentState, SessionState},
    tenant::TenantSnapshot,
};

pub struct ModelChoice {
    pub model: Arc<dyn Model>,
    pub settings: ModelSettings,
    /// How many models could answer: the first choice and its fallbacks.
    pub candidates: usize,
    /// Why the model that was asked for is not the first choice.
    pub unavailable: Option<Error>,
}

impl ModelChoice {
    /// The model at `index`, where 0 is the first choice and its fallbacks follow. Fails if the first
    /// choice cannot take the settings. A fallback that cannot is left out.
    pub fn new(
        snapshot: &TenantSnapshot,
        session: &SessionState,
        agent: &AgentState,
        of_turn: ChosenSettings,
        index: usize,
    ) -> Result<Self> {
        let (first, unavailable) = first_choice(snapshot, session, agent);
        let chosen = chosen_settings(session, agent, of_turn);
        let with_settings = |model: &Arc<dyn Model>| {
            let settings = chosen.resolve(model.options().settings);
            settings.validate()?;
            model.check_settings(&settings).map_err(Error::invalid)?;
            Ok((model.clone(), settings))
        };
        let main = with_settings(first)
            .map_err(|error: Error| error.context(format_args!("model {}", first.name())))?;
        let mut fallbacks =
            first.options().fallbacks.iter().filter_map(|it| with_settings(it).ok());
        let candidates = 1 + fallbacks.clone().count();
        let (model, settings) =
            index.checked_sub(1).and_then(|at| fallbacks.nth(at)).unwrap_or(main);
        Ok(Self { model, settings, candidates, unavailable })
    }
}

/// Fails if the main agent's model cannot take the session's settings.
pub fn check_settings(snapshot: &TenantSnapshot, session: &SessionState) -> Result<()> {
    ModelChoice::new(snapshot, session, &session.main, ChosenSettings::default(), 0).map(drop)
}

/// The session's choice, else the profile's, else the tenant's. For a subagent, its profile comes
/// first. The error says why the one that was asked for cannot be used.
fn first_choice<'a>(
    snapshot: &'a TenantSnapshot,
    session: &SessionState,
    agent: &AgentState,
) -> (&'a Arc<dyn Model>, Option<Error>) {
    let config = &snapshot.config;
    let mut choices = [&session.info.model, &agent.binding.model];
    if agent.parent.is_some() {
        choices.reverse();
    }
    let mut found = choices.into_iter().flatten().map(|name| config.model_named(name)).peekable();
    let error = found.peek().and_then(|first| first.as_ref().err()).cloned();
    (found.find_map(Result::ok).unwrap_or(&config.model), error)
}

/// As with the model, a subagent's own profile comes first.
fn chosen_settings(
    session: &SessionState,
    agent: &AgentState,
    of_turn: ChosenSettings,
) -> ChosenSettings {
    let of_session = session.info.chosen_settings();
    let of_profile = agent.binding.settings.as_deref().copied().unwrap_or_default();
    // The session's user may be able to write a project's files.
    let of_profile = match agent.binding.project_profile {
        Some(_) => ChosenSettings::by_user(of_profile),
        None => ChosenSettings::by_host(of_profile),
    };
    match agent.parent {
        Some(_) => of_profile.over(of_turn.over(of_session)),
        None => of_turn.over(of_session).over(of_profile),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MAIN, TestSession};

    #[test]
    fn the_sessions_model_outranks_the_profiles_except_in_a_subagent() {
        // The session's choice, the profile's and the parent; then the model, and whether to warn.
        let cases = [
            (None, None, None, "usual", false),
            (None, Some("smart"), None, "smart", false),
            (Some("fast"), Some("smart"), None, "fast", false),
            (Some("fast"), Some("smart"), Some(MAIN), "smart", false),
            (Some("fast"), None, Some(MAIN), "fast", false),
            (Some("gone"), Some("smart"), None, "smart", true),
            (Some("fast"), Some("gone"), None, "fast", false),
            (None, Some("gone"), None, "usual", true),
        ];
        for (chosen, of_profile, parent, name, warns) in cases {
            let mut session = TestSession::new();
            session.state.info.model = chosen.map(Into::into);
            let mut agent = AgentState { parent, ..session.state.main.clone() };
            Arc::make_mut(&mut agent.binding).model = of_profile.map(Into::into);
            let choice = ModelChoice::new(
                &session.snapshot,
                &session.state,
                &agent,
                ChosenSettings::default(),
                0,
            )
            .unwrap();
            assert_eq!(
                (choice.model.name(), choice.unavailable.is_some()),
                (name, warns),
                "{chosen:?} {of_profile:?}"
            );
        }
    }

    #[test]
    fn a_projects_profile_can_only_lower_the_hosts_limits() {
        let none = ModelSettings::default();
        let mut session = TestSession::new();
        session.state.info.settings =
            Some(ChosenSettings::by_host(none.max_output_tokens(50).max_steps(5)).into());
        let mut agent = AgentState { parent: Some(MAIN), ..session.state.main.clone() };
        let binding = Arc::make_mut(&mut agent.binding);
        binding.project_profile = Some(onbook_protocol::Profile::new("own", "").into());
        binding.settings = Some(none.max_output_tokens(9000).max_steps(2).into());
        let chosen = chosen_settings(&session.state, &agent, ChosenSettings::default());
        assert_eq!(chosen.resolve(none), none.max_output_tokens(50).max_steps(2));
    }

    #[test]
    fn the_turns_settings_outrank_the_sessions_and_those_the_profiles_except_in_a_subagent() {
        let none = ModelSettings::default();
        let mut session = TestSession::new();
        session.state.info.settings =
            Some(ChosenSettings::by_host(none.temperature(0.2).max_steps(2)).into());
        let of_turn = ChosenSettings::by_host(none.temperature(0.1));
        let of_profile = none.temperature(0.3).max_steps(3).max_output_tokens(30);
        for (parent, expected) in
            [(None, of_profile.temperature(0.1).max_steps(2)), (Some(MAIN), of_profile)]
        {
            let mut agent = AgentState { parent, ..session.state.main.clone() };
            Arc::make_mut(&mut agent.binding).settings = Some(of_profile.into());
            assert_eq!(
                ModelChoice::new(&session.snapshot, &session.state, &agent, of_turn, 0)
                    .unwrap()
                    .settings,
                expected
            );
        }
    }
}
