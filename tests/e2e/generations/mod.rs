//! Lists of changes, plans, rollbacks and exposure.

mod exposure;
mod keeping;
mod lists;
mod plan_property;
mod plans;
#[cfg(feature = "cli")]
mod remote;
mod rollbacks;
mod settings;

use onbook::{Plugin, PluginUpdates, Session};

use crate::support::env::TestEnv;

/// A plugin whose instructions are one marker.
fn marked(id: &str, marker: &str) -> Plugin {
    Plugin::new(id).instructions(&format!("@{marker}"))
}

async fn session_that(env: &TestEnv, follows: PluginUpdates) -> Session {
    env.create(env.options().plugin_updates(follows)).await
}

async fn generation(env: &TestEnv) -> u64 {
    env.tenant.plugins().list().await.unwrap().generation
}

/// The names in one of the `default` tenant's folders.
fn entries(env: &TestEnv, folder: &str) -> Vec<String> {
    let all = std::fs::read_dir(env.files.path("home/tenants/default").join(folder));
    let mut names = Vec::from_iter(
        all.into_iter().flatten().map(|it| it.unwrap().file_name().into_string().unwrap()),
    );
    names.sort();
    names
}
