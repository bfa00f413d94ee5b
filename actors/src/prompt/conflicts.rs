//! Finds the names that are shadowed, and the tool names in profiles that match nothing.

use std::collections::BTreeMap;

use onbook_protocol::{Diagnostic, Error, Profile, ToolFilter, Warning, WarningCode};

use super::{catalog::Catalog, profiles::ProfileOwner, project::Project};
use crate::ports::SkillLocation;

/// What is shadowed or left out among the host, the tenant and its plugins.
pub fn conflicts(catalog: &Catalog) -> Vec<Diagnostic> {
    let oversized = catalog.oversized();
    let mut found =
        Vec::from_iter(oversized.map(|it| Diagnostic::warning(it.code.as_str(), "", it.message)));
    for (server, plugin, _) in catalog.shadowed_servers() {
        let name = Error::quote(&server.name);
        let message = format!(
            "MCP server {name} of plugin {plugin} is not used: an earlier plugin has one of that name"
        );
        found.push(Diagnostic::warning("duplicate-name", "", message));
    }
    found.extend(shadowed_skills(catalog, &Project::default()));
    for definition in catalog.profiles.definitions() {
        let name = &definition.profile.name;
        let winner = catalog.profiles.winner(name).filter(|it| it.owner != definition.owner);
        if let Some(winner) = winner.filter(|_| definition.owner != ProfileOwner::Builtin) {
            let loser = (&definition.owner, definition.qualified_name());
            found.push(shadowed("profile", name, &winner.owner, loser));
        }
        found.extend(check_profile(catalog, &definition.owner, &definition.profile));
    }
    found
}

/// The files that a project had to skip, and the further conflicts that it brings.
pub fn project_warnings(catalog: &Catalog, project: &Project) -> Vec<Warning> {
    let conflicts = with_project(catalog, project).into_iter();
    let conflicts = conflicts.map(|it| Warning::new(WarningCode::ProjectConflict, it.message));
    project.warnings().chain(conflicts).collect()
}

fn with_project(catalog: &Catalog, project: &Project) -> Vec<Diagnostic> {
    let mut found = Vec::new();
    if !project.library.skills.is_empty() {
        found = shadowed_skills(catalog, project);
    }
    for profile in &project.library.profiles {
        let name = &profile.name;
        match catalog.profiles.winner(name).filter(|it| it.owner != ProfileOwner::Builtin) {
            Some(other) if other.owner.is_trusted() => {
                found.push(shadowed("profile", name, &other.owner, (&ProfileOwner::Project, None)));
            }
            Some(other) => {
                let loser = (&other.owner, other.qualified_name());
                found.push(shadowed("profile", name, &ProfileOwner::Project, loser));
            }
            None => {}
        }
        found.extend(check_profile(catalog, &ProfileOwner::Project, profile));
    }
    found
}

/// With a project that has skills, only those that the project shadows.
fn shadowed_skills(catalog: &Catalog, project: &Project) -> Vec<Diagnostic> {
    let owner = |location| match location {
        SkillLocation::Project => ProfileOwner::Project,
        SkillLocation::Tenant(_) => ProfileOwner::Tenant,
        SkillLocation::Plugin(plugin) => ProfileOwner::Plugin(plugin.id.clone()),
    };
    let mut winners = BTreeMap::new();
    let mut found = Vec::new();
    for (location, skill) in catalog.skills(project) {
        let Some(&winner) = winners.get(&skill.name) else {
            winners.insert(&skill.name, location);
            continue;
        };
        if project.library.skills.is_empty() || owner(winner) == ProfileOwner::Project {
            let qualified = location.plugin().map(|it| format!("{}:{}", it.id, skill.name));
            found.push(shadowed(
                "skill",
                &skill.name,
                &owner(winner),
                (&owner(location), qualified),
            ));
        }
    }
    found
}

fn shadowed(
    kind: &str,
    name: &str,
    winner: &ProfileOwner,
    (loser, qualified): (&ProfileOwner, Option<String>),
) -> Diagnostic {
    let advice = match qualified {
        Some(qualified) => format!("use it as {}", Error::quote(&qualified)),
        None => "rename one of them to use both".to_owned(),
    };
    let name = Error::quote(name);
    let message = format!("{kind} {name} of {loser} is shadowed by that of {winner}; {advice}");
    Diagnostic::warning("name-shadowed", "", message)
}

fn check_profile(catalog: &Catalog, owner: &ProfileOwner, profile: &Profile) -> Vec<Diagnostic> {
    let subject = format!("profile {} of {owner}", Error::quote(&profile.name));
    let mut found = Vec::new();
    let entries = profile.tools.iter().flatten().chain(&profile.disallowed_tools);
    let unknown = entries.filter(|entry| !matches_a_tool(catalog, entry));
    let unknown: Vec<_> = unknown.map(|entry| Error::quote(entry)).collect();
    if !unknown.is_empty() {
        let message = format!(
            "{subject} names {}, which matches none of the tenant's tools or MCP servers",
            unknown.join(", ")
        );
        found.push(Diagnostic::warning("tool-not-found", "", message));
    }
    if !profile.plugins && !owner.is_trusted() {
        let message = format!(
            "{subject} gets plugin text all the same: only the host's and the tenant's can have \
             `plugins: false`"
        );
        found.push(Diagnostic::warning("unsupported", "", message));
    }
    found
}

fn matches_a_tool(catalog: &Catalog, entry: &str) -> bool {
    // An agent file keeps another program's name for a tool beside ours.
    let is_alias = (catalog.runtime.is_tool_alias).is_some_and(|is_alias| is_alias(entry));
    let filter = ToolFilter::new(Some(vec![entry.to_owned()]), Vec::new());
    let is_from_server = |prefix: &String| entry.starts_with(prefix) || filter.allows(prefix);
    is_alias
        || catalog.tenant_tools.names().any(|name| filter.allows(name))
        || catalog.server_prefixes.iter().any(is_from_server)
}

#[cfg(test)]
mod tests {
    use onbook_protocol::{CatalogState, Library, McpServer, Plugin};

    use super::*;
    use crate::fixtures::{TestSession, plugin, skill, with_profiles};

    /// A session in which each of `owners` has `library`. An unknown owner is a plugin.
    fn session_with(owners: &[&str], library: &Library) -> TestSession {
        let mut session = TestSession::new();
        let mut plugins = Vec::new();
        for &owner in owners {
            let library = library.clone();
            match owner {
                "host" => session.restart(|runtime| runtime.profiles = library.profiles),
                "settings" => session.configure_tenant(|config| config.profiles = library.profiles),
                "files" => session.set_tenant_files(library),
                "project" => session.set_project(library),
                _ => plugins.push(Plugin { library, ..plugin(owner, "") }),
            }
        }
        let tenant = session.snapshot.catalog.state.tenant.clone();
        session.set_catalog(CatalogState { plugins, tenant, ..CatalogState::default() });
        session
    }

    /// Checks that the tenant's diagnostics, then the project's warnings, have one text each.
    #[track_caller]
    fn check(session: &TestSession, expected: &[&str]) {
        let catalog = &session.snapshot.catalog;
        let of_tenant = conflicts(catalog).into_iter().map(|it| it.message);
        let of_project = project_warnings(catalog, &session.project).into_iter();
        let found = Vec::from_iter(of_tenant.chain(of_project.map(|it| it.message)));
        assert_eq!(found.len(), expected.len(), "{found:?}");
        for (message, text) in found.iter().zip(expected) {
            assert!(message.contains(text), "{text}: {message}");
        }
    }

    #[test]
    fn each_shadowed_profile_is_reported_with_the_one_that_shadows_it() {
        let cases: [(_, &[&str], &[&str]); 9] = [
            ("clerk", &["a"], &[]),
            ("default", &["a"], &[]),
            ("default", &["project"], &[]),
            ("clerk", &["a", "b"], &["of plugin b is shadowed by that of plugin a; use it as"]),
            ("clerk", &["project", "a"], &["of plugin a is shadowed by that of the project"]),
            ("clerk", &["files", "host"], &["of the host is shadowed by that of the tenant"]),
            ("clerk", &["files", "settings"], &["of the tenant's settings is shadowed"]),
            ("default", &["host", "project"], &["of the project is shadowed by that of the host"]),
            ("default", &["host", "a"], &["a:default"]),
        ];
        for (name, owners, expected) in cases {
            check(&session_with(owners, &with_profiles([Profile::new(name, "")])), expected);
        }
    }

    #[test]
    fn each_shadowed_skill_is_reported_once() {
        let library = Library { skills: vec![skill("tidy", "")], ..Library::default() };
        let cases: [(&[&str], &[&str]); 4] = [
            (&["project"], &[]),
            (&["a", "b"], &["b:tidy"]),
            (&["files", "a"], &["of plugin a is shadowed by that of the tenant"]),
            (&["project", "files"], &["of the tenant is shadowed by that of the project"]),
        ];
        for (owners, expected) in cases {
            check(&session_with(owners, &library), expected);
        }

        let mut session = session_with(&["a", "b"], &library);
        session.set_project(Library { skills: vec![skill("other", "")], ..Library::default() });
        check(&session, &["b:tidy"]);
    }

    #[test]
    fn a_tool_name_that_matches_nothing_is_reported() {
        let cases = [
            ("Read", true),
            ("wri*", true),
            ("shell", true),
            ("Bash", true),
            ("mcp__till", true),
            ("mcp__till__buy", true),
            ("mcp__*", true),
            ("shel", false),
            ("mcp__other__buy", false),
        ];
        for (entry, is_known) in cases {
            let clerk = || Profile::new("clerk", "");
            for profile in [clerk().tools([entry]), clerk().disallowed_tools([entry])] {
                let mut session = session_with(&["files"], &with_profiles([profile]));
                session.restart(|runtime| runtime.is_tool_alias = Some(|name| name == "Bash"));
                session.configure_tenant(|config| {
                    config.allow_commands = Some(false);
                    config.servers.push(McpServer::http("till", "https://shop.invalid"));
                });
                check(&session, (!is_known).then_some(entry).as_slice());
            }
        }
    }

    #[test]
    fn a_mistake_in_the_hosts_default_is_the_hosts_even_beneath_a_tenants_template() {
        let default = Profile::new("default", "").tools(["shel"]);
        let mut session = session_with(&["host"], &with_profiles([default]));
        session
            .set_tenant_files(Library { instructions: Some("Text.".into()), ..Library::default() });
        check(&session, &["of the host names"]);
    }

    #[test]
    fn an_opt_out_of_plugin_text_is_reported_where_it_has_no_effect() {
        let library = with_profiles([Profile::new("clerk", "").plugins(false)]);
        for (owner, is_reported) in
            [("host", false), ("files", false), ("project", true), ("a", true)]
        {
            check(
                &session_with(&[owner], &library),
                is_reported.then_some("plugins: false").as_slice(),
            );
        }
    }
}
