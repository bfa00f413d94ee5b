//! A skill that was loaded is withdrawn by a reminder for as long as that version is not in force.

use std::collections::BTreeMap;

use super::requests::{RequestCommit, SentRequest};
use crate::{
    belief::{Reminder, loaded_skill},
    reference::{AgentModel, Reference},
    trace::cover,
};

struct LoadedSkill {
    version: u32,
    is_withdrawn: bool,
}

pub fn check_step(reference: &Reference, request: &SentRequest, commit: &RequestCommit) {
    if commit.may_be_stale {
        return;
    }
    let SentRequest { session: id, agent, .. } = request;
    let tenant = reference.tenant_of(id);
    let current = tenant.catalogs_since(commit.acknowledged);
    for (name, LoadedSkill { version, is_withdrawn }) in loaded_skills(&request.messages) {
        let mut is_in_force = current.iter().map(|it| it.skills().get(&name) == Some(&version));
        if !is_withdrawn {
            ensure!(
                is_in_force.any(|it| it),
                "a skill that was loaded is withdrawn by a reminder",
                "{id} {agent} has version {version} of {name} after revision {}",
                commit.acknowledged
            );
        } else {
            let is_gone = is_in_force.any(|it| !it);
            ensure!(is_gone, "a skill that is in force is not withdrawn", "{id} {agent}: {name}");
            cover("loaded skill withdrawn");
            if let Some(rollback) = current[0].last_rollback
                && tenant.catalogs[rollback - 1].skills().get(&name) == Some(&version)
                && tenant.catalogs[rollback].skills().get(&name) != Some(&version)
            {
                cover("loaded skill withdrawn by a rollback");
            }
        }
    }
}

/// Whether a reminder about the skill `name` with this `text` differs from the last word on that skill.
pub fn is_news(agent: &AgentModel, name: &str, text: &str) -> bool {
    let is_about_skill = |message: &&str| match Reminder::parse(message) {
        Some(Reminder::SkillText(about, _)) => about == name,
        _ => loaded_skill(message).is_some_and(|(loaded, _)| loaded == name),
    };
    agent.texts().filter(is_about_skill).last() != Some(text)
}

/// The last text of each skill in `messages`.
fn loaded_skills(messages: &[String]) -> BTreeMap<String, LoadedSkill> {
    let mut skills = BTreeMap::new();
    for message in messages {
        if let Some((name, version)) = loaded_skill(message) {
            skills.insert(name, LoadedSkill { version, is_withdrawn: false });
        } else if let Some(Reminder::SkillText(name, is_in_force)) = Reminder::parse(message)
            && let Some(skill) = skills.get_mut(name)
        {
            skill.is_withdrawn = !is_in_force;
        }
    }
    skills
}
