//! Does what each method asks. Whether the client may ask it has been settled by now.

pub mod folders;
mod sessions;
mod states;
mod stats;

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{
        self as acp, ContentBlock, InitializeRequest, SessionConfigOptionValue,
        SetSessionConfigOptionRequest, SetSessionConfigOptionResponse, SetSessionModeRequest,
    },
};
use futures_util::FutureExt;
use onbook_actors::{Steered, TurnHandle};
use onbook_protocol::{
    AgentId, Error, Outcome, Result, StopReason, UsageQuery,
    methods::{self as own, Method},
};
use serde::Deserialize;
use serde_json::json;

use super::{
    client::Client,
    convert::{content, options},
    request::Request,
    rpc::{Refusal, Reply, done, reply},
};
use crate::Session;

/// How many requests or changes a client gets if it does not say.
const PAGE: usize = 100;

pub async fn call(client: &Client, request: &Request) -> Result<Reply, Refusal> {
    let room = if is_large(request.method) { client.room_for_answer().await } else { None };
    // Only a prompt's future is as small as its many copies should be.
    let reply = match &request.session {
        Some(session) if request.method == Method::Prompt => prompt(client, session, request).await,
        Some(session) => call_session(client, session, request).boxed().await,
        None => call_tenant(client, request).boxed().await,
    };
    reply.map(|reply| Reply { _room: room, ..reply })
}

/// Whether it reads or answers with what grows with use, such as a history or a list.
fn is_large(method: Method) -> bool {
    use Method::*;

    matches!(method, Describe | Fork | Inspect | Load | Request | Requests | Subscribe | Transcript)
        || matches!(method, History | List | Plugins | Usage)
}

async fn call_tenant(client: &Client, request: &Request) -> Result<Reply, Refusal> {
    let (plugins, params) =
        (client.tenant.plugins().on_behalf_of(&client.identity), &request.params);
    let plugin = || params.parse::<own::Installed>().map(|plugin| plugin.id);
    match request.method {
        Method::Initialize => initialize(client, params.parse()?),
        Method::Authenticate => done(()),
        Method::New => sessions::create(client, params).await,
        Method::List => sessions::list(client, params.parse()?).await,
        Method::Install => {
            client.may_name_paths()?;
            reply(plugins.install(params.parse::<own::Install>()?.source).await?)
        }
        Method::Enable => reply(plugins.enable(plugin()?).await?),
        Method::Disable => reply(plugins.disable(plugin()?).await?),
        Method::Remove => reply(plugins.remove(plugin()?).await?),
        Method::ReloadPlugins => reply(plugins.reload().await?),
        Method::SetMcp => {
            let own::SetMcp { id, server, enabled } = params.parse()?;
            reply(plugins.set_mcp(id, &server, enabled).await?)
        }
        Method::Plugins => reply(plugins.list().await?),
        Method::History => {
            let own::Older { before, limit } = params.parse()?;
            reply(own::History { changes: plugins.history(before, limit.unwrap_or(PAGE)).await? })
        }
        Method::Stats => reply(stats::of(&client.tenant.0.meter())),
        Method::Usage => usage(client, params.parse()?).await,
        other => Err(Refusal::no_method(other.name())),
    }
}

async fn call_session(
    client: &Client,
    session: &Session,
    request: &Request,
) -> Result<Reply, Refusal> {
    let params = &request.params;
    match request.method {
        Method::Load => sessions::reopen(client, session, params, Some(0)).await,
        Method::Resume => sessions::reopen(client, session, params, None).await,
        Method::Fork => sessions::fork(client, session, params).await,
        Method::Subscribe => sessions::subscribe(client, session, params.parse()?).await,
        Method::Close => sessions::close(client, session).await,
        Method::Delete => sessions::delete(client, session).await,
        Method::Cancel => session.cancel().map(done).await,
        Method::Steer => steer(client, session, params.parse()?).await,
        Method::SetMode => {
            let mode = params.parse::<SetSessionModeRequest>()?.mode_id;
            done(client.following(session, session.set_mode(&mode.0)).await?)
        }
        Method::SetOption => set_option(client, session, params.parse()?).await,
        Method::Describe => {
            let (summary, staged_revert) = session.0.summary_and_revert().await?;
            let modes = client.tenant.modes().into_iter();
            reply(own::Description {
                title: summary.title,
                cwd: summary.cwd,
                additional_directories: summary.folders,
                mode: summary.mode,
                modes: modes.map(|mode| own::NamedMode { id: mode.id, name: mode.name }).collect(),
                staged_revert,
            })
        }
        Method::Transcript => reply(own::Transcript { messages: session.transcript().await? }),
        Method::Inspect => reply(session.inspect().await?),
        Method::Requests => {
            let own::OlderRequests { before, limit, .. } = params.parse()?;
            reply(own::Requests {
                requests: session.requests(before, limit.unwrap_or(PAGE)).await?,
            })
        }
        Method::Request => reply(session.request(params.parse::<own::OneRequest>()?.id).await?),
        Method::Compact => {
            let running = client.following(session, session.0.compact(AgentId::MAIN)).await?;
            match finish(running, request).await?.stop {
                StopReason::Cancelled => Err(Refusal::cancelled()),
                _ => done(()),
            }
        }
        Method::Reload => done(client.following(session, session.reload()).await?),
        Method::Revert => {
            let own::Revert { message_id, files, .. } = params.parse()?;
            reply(session.0.stage_revert(message_id.parse()?, files.unwrap_or(true)).await?)
        }
        Method::ClearRevert => done(session.clear_revert().await?),
        Method::CommitRevert => done(session.commit_revert().await?),
        Method::Synthetic => {
            let own::Synthetic { text, wake, id, .. } = params.parse()?;
            let storing = session.0.synthetic(&text, wake.unwrap_or(false), id.as_deref());
            reply(own::Said { message_id: client.following(session, storing).await? })
        }
        other => Err(Refusal::no_method(other.name())),
    }
}

fn initialize(client: &Client, request: InitializeRequest) -> Result<Reply, Refusal> {
    client.relay().inspect(|relay| relay.introduce(&request));
    client.files.offer(&request.client_capabilities.fs);
    let takes =
        request.client_capabilities.session.is_some_and(|session| session.notices.is_some());
    client.takes_notices.store(takes, Relaxed);
    let names = Method::ALL.iter().map(|method| method.name());
    let methods: Vec<_> = names.filter(|name| name.starts_with('_')).collect();
    let (identity, cwd) = (&client.identity, client.usual_folder());
    reply(json!({
        "protocolVersion": ProtocolVersion::V1,
        "agentInfo": acp::Implementation::new("onbook", env!("CARGO_PKG_VERSION")).title("Onbook"),
        "authMethods": [],
        "agentCapabilities": {
            "loadSession": true,
            "mcpCapabilities": { "http": cfg!(feature = "mcp"), "sse": false },
            "promptCapabilities": { "audio": true, "image": true, "embeddedContext": true },
            "sessionCapabilities": {
                "additionalDirectories": {},
                "close": {}, "delete": {}, "fork": {}, "list": {}, "resume": {},
            },
            "_meta": { "onbook": { "methods": methods } },
        },
        "_meta": {
            "onbook": {
                "tenant": identity.tenant(), "role": identity.role(), "user": identity.name(),
                "cwd": cwd.as_deref().and_then(Path::to_str),
            },
            "steering": { "supported": true },
        },
    }))
}

async fn usage(client: &Client, mut query: UsageQuery) -> Result<Reply, Refusal> {
    if let Some(own) = client.identity.confined_to()
        && query.user.replace(own.to_owned()).is_some_and(|asked| asked != own)
    {
        let message = "another user's usage needs the admin role";
        return Err(Error::new(onbook_protocol::ErrorCode::Forbidden, message).into());
    }
    reply(own::Totals { totals: client.tenant.usage(query).await? })
}

#[derive(Deserialize)]
struct Said {
    prompt: Vec<ContentBlock>,
}

async fn prompt(client: &Client, session: &Session, request: &Request) -> Result<Reply, Refusal> {
    let parts = content::parts(request.params.parse::<Said>()?.prompt)?;
    let running = client.following(session, session.0.typed(parts, None)).boxed().await?;
    reply(json!({ "stopReason": finish(running, request).await?.stop }))
}

async fn finish(running: TurnHandle, request: &Request) -> Result<Outcome> {
    match &request.cancel {
        Some(cancel) => running.outcome_or_cancel(cancel.cancelled()).await,
        None => running.outcome().await,
    }
}

async fn steer(client: &Client, session: &Session, said: Said) -> Result<Reply, Refusal> {
    let steering = session.0.steer(content::parts(said.prompt)?);
    let joined = client.following(session, steering).await? == Steered::Joined;
    reply(json!({ "outcome": if joined { "injected" } else { "startedNewTurn" } }))
}

async fn set_option(
    client: &Client,
    session: &Session,
    request: SetSessionConfigOptionRequest,
) -> Result<Reply, Refusal> {
    let SessionConfigOptionValue::ValueId { value } = &request.value else {
        return Err(Error::invalid("the value must be one of the option's choices").into());
    };
    client.following(session, options::set(session, &request.config_id.0, &value.0)).await?;
    let summary = session.summary().await?;
    reply(SetSessionConfigOptionResponse::new(options::config(&client.tenant, &summary)))
}
