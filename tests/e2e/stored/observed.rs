//! Reads a store through the public API, in the shape of `expected.json` and `next-requests.json`.
//!
//! Text that Onbook generates when reading is left out, since a later version may reword it.

use std::collections::BTreeSet;

use onbook::{PluginUpdates, Runtime, Session, Tenant, Token, UsageGroup, UsageQuery};
use serde_json::{Map, Value, json};

use super::{StoreFixture, StoredFormat, TENANTS};
use crate::support::mock::Mock;

pub const NEXT_PROMPT: &str = "Continue.";

#[derive(Debug, Default, PartialEq)]
pub struct Observed {
    pub stored: Value,
    /// By session and agent.
    pub next_requests: Value,
}

impl Observed {
    /// Reads everything, and then runs a turn with each agent.
    pub async fn of(fixture: &StoreFixture, format: &StoredFormat) -> Self {
        let runtime = fixture.start().await;
        let mut found = Self::default();
        found.stored["bearers"] = authenticate_all(&runtime, &format.text("secrets.txt")).await;
        for id in TENANTS {
            let tenant = fixture.tenant(&runtime, id).await;
            let shown = fixture.run(&format!("tenant show {id} --json")).await;
            found.stored["tenants"][id] = tenant_state(&tenant).await;
            found.stored["tenants"][id]["shown"] = serde_json::from_str(&shown).unwrap();
            for mut listed in tenant.sessions().list(None, 100).await.unwrap() {
                let session = tenant.sessions().get(&listed.id).unwrap();
                let summary = session.summary().await.unwrap();
                if format.version == 1 {
                    // Its listings do not name the profile.
                    assert_eq!(listed.profile, None);
                    listed.profile.clone_from(&summary.profile);
                }
                assert_eq!(summary, listed);
                found.add(&session, &fixture.program.mock).await;
            }
        }
        runtime.shutdown().await.unwrap();
        found
    }

    pub async fn add(&mut self, session: &Session, mock: &Mock) {
        let id = session.id().as_str();
        let summary = session.summary().await.unwrap();
        self.stored["sessions"][id] = json!({
            "summary": summary,
            "usage": session.usage().await.unwrap(),
            "requests": past_requests(session).await,
        });
        for known in session.inspect().await.unwrap().agents {
            let name = known.id.to_string();
            let agent = session.agent(known.id);
            self.stored["sessions"][id]["agents"][&name] = json!({ "profile": known.profile, "transcript": agent.transcript().await.unwrap() });

            agent.prompt(NEXT_PROMPT).await.unwrap().finish().await.unwrap();
            let sent = mock.last();
            self.next_requests[id][&name] = match summary.plugin_updates {
                PluginUpdates::Frozen => sent.json(),
                // The system prompt and tool definitions depend on the running version.
                _ => {
                    json!({ "tools": BTreeSet::from_iter(sent.tools()), "messages": sent.messages() })
                }
            };
        }
    }
}

async fn tenant_state(tenant: &Tenant) -> Value {
    let sessions = tenant.sessions();
    let plugins = tenant.plugins();
    let ids = |page: Vec<onbook::SessionSummary>| Vec::from_iter(page.into_iter().map(|it| it.id));
    let groups = [UsageGroup::Day, UsageGroup::User, UsageGroup::Session, UsageGroup::Model];
    let mut installed = json!(plugins.list().await.unwrap().plugins);
    for plugin in installed.as_array_mut().unwrap() {
        plugin.as_object_mut().unwrap().retain(|key, _| key != "diagnostics");
    }
    let history = plugins.history(None, 100).await.unwrap().into_iter().map(|it| {
        let plugin = it.plugin.as_ref().map_or("all", |id| id.as_str());
        format!("{} {} by {}: {} {plugin}", it.key, it.at, it.by, it.action)
    });
    json!({
        "sessions": ids(sessions.list(None, 100).await.unwrap()),
        "sessionsOfAnn": ids(sessions.list_of("ann", None, 100).await.unwrap()),
        "usage": tenant.usage(UsageQuery::by(groups)).await.unwrap(),
        "tokens": Vec::from_iter(tenant.tokens().list().await.unwrap().iter().map(describe)),
        "plugins": installed,
        "instructions": plugins.instructions().await.unwrap(),
        "commands": plugins.commands().await.unwrap(),
        "history": Vec::from_iter(history),
    })
}

async fn authenticate_all(runtime: &Runtime, secrets: &str) -> Value {
    let mut bearers = Map::new();
    for secret in secrets.lines() {
        let token = runtime.authenticate(secret).await.unwrap();
        bearers.insert(secret.into(), json!(token.as_ref().map(describe)));
    }
    bearers.into()
}

fn describe(Token { id, identity, created, .. }: &Token) -> String {
    let role = identity.role();
    let name = identity.name().unwrap_or("nobody");
    format!("{id} of {name}, {role} of {}, made at {created}", identity.tenant())
}

/// One line for each past request, ending in the hash of its rebuilt body.
async fn past_requests(session: &Session) -> Vec<String> {
    let mut lines = Vec::new();
    for it in session.requests(None, 1000).await.unwrap() {
        let hash = digest(&session.request(it.id).await.unwrap().body.unwrap());
        let purpose = json!(it.purpose);
        let purpose = purpose.as_str().unwrap();
        lines.push(format!("{} {} {} {purpose} {} {hash}", it.id, it.at, it.agent, it.model));
    }
    lines
}

pub fn digest(body: &str) -> String {
    blake3::hash(body.as_bytes()).to_hex()[..16].to_owned()
}

/// Asserts that `found` equals `expected`, except that objects may have extra keys, which the API
/// is free to add.
#[track_caller]
pub fn assert_json_contains(found: &Value, expected: &Value, place: &str) {
    match (found, expected) {
        (Value::Object(found), Value::Object(expected)) => {
            for (key, expected) in expected {
                let found = found.get(key).unwrap_or_else(|| panic!("{place} has lost {key}"));
                assert_json_contains(found, expected, &format!("{place}/{key}"));
            }
        }
        (Value::Array(found), Value::Array(expected)) => {
            for (index, (found, expected)) in found.iter().zip(expected).enumerate() {
                assert_json_contains(found, expected, &format!("{place}/{index}"));
            }
            assert_eq!(found.len(), expected.len(), "the length of {place}");
        }
        _ => assert_eq!(found, expected, "at {place}"),
    }
}
