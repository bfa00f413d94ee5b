//! Turns `/name arguments` into the prompt that it stands for.

use std::sync::Arc;

use actix::Context;
use onbook_protocol::{AgentId, Body, Generation, Part, Plugin, PluginCommand, Result, Skill};

use super::actor::{Op, Reply, Session};
use crate::{
    host::TenantConfig,
    ports::SkillLocation,
    prompt::{Catalog, Project},
    scope::Scope,
};

/// Adds a command's text after the line that calls on it. Any other message stays as it is.
pub async fn expand(scope: &Scope, body: Body) -> Result<Body> {
    let Body::User(parts) = &body else { return Ok(body) };
    let Some(line) = parts.first().and_then(|first| first.as_str().strip_prefix('/')) else {
        return Ok(body);
    };
    let (name, arguments) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let offer = Offer::current(scope).await?;
    let Some(found) = offer.find(name) else { return Ok(body) };
    let text = found.read(scope, arguments.trim()).await?;
    if text.trim().is_empty() {
        return Ok(body);
    }
    Ok(Body::User(parts.iter().cloned().chain([Part::Text(text.into())]).collect()))
}

#[derive(Clone)]
pub struct HasCommand(pub String);

impl Op for HasCommand {
    type Output = bool;

    fn run(self, session: &mut Session, reply: Reply<bool>, ctx: &mut Context<Session>) {
        let scope = session.scope.clone();
        session.answer(ctx, reply, async move {
            Ok(Offer::current(&scope).await?.find(&self.0).is_some())
        });
    }
}

/// All that a `/name` can call on.
struct Offer {
    catalog: Arc<Catalog>,
    project: Arc<Project>,
    config: Arc<TenantConfig>,
}

enum Found<'a> {
    Command(&'a Plugin, &'a PluginCommand),
    Skill(SkillLocation<'a>, &'a Skill),
}

impl Offer {
    async fn current(scope: &Scope) -> Result<Self> {
        scope.plugins.sync(Generation::MAX).await?;
        let project = scope.project().await?;
        Ok(Self { catalog: scope.realm.catalog(), project, config: scope.realm.config() })
    }

    fn find(&self, name: &str) -> Option<Found<'_>> {
        let Self { catalog, project, config } = self;
        let local = SkillLocation::Project { workspace: config.workspace.as_deref() };

        // The full name is what users are offered, so nothing may shadow it. Nor may a plugin's
        // command shadow the project's or the tenant's skill.
        let rank = |shelf: SkillLocation<'_>, own: &str| match shelf.claim(name) {
            Some(rest) if rest == own => Some(0),
            _ => (name == own).then_some(if shelf.plugin().is_none() { 1 } else { 2 }),
        };
        let commands =
            catalog.enabled().flat_map(|plugin| plugin.commands.iter().map(move |it| (plugin, it)));
        let commands = commands.filter_map(|(plugin, it)| {
            Some((rank(SkillLocation::Plugin(plugin), &it.name)?, Found::Command(plugin, it)))
        });
        let skills = catalog.shelved(project, local).filter(|(_, skill)| !skill.model_only);
        let skills = skills
            .filter_map(|(shelf, it)| Some((rank(shelf, &it.name)?, Found::Skill(shelf, it))));
        commands.chain(skills).min_by_key(|(rank, _)| *rank).map(|(_, found)| found)
    }
}

impl Found<'_> {
    async fn read(self, scope: &Scope, arguments: &str) -> Result<String> {
        let (files, caller) = (&scope.realm.host.files, scope.caller(AgentId::MAIN));
        let reading = match self {
            Self::Command(plugin, command) => {
                files.read_command(&caller, plugin, command, arguments)
            }
            Self::Skill(shelf, skill) => files.read_skill(&caller, shelf, skill, arguments),
        };
        scope.realm.file_io(reading).await
    }
}
