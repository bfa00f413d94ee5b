//! `initialize`: records the client's capabilities and returns Onbook's.

use std::{path::Path, sync::atomic::Ordering::Relaxed};

use agent_client_protocol_schema::{
    ProtocolVersion,
    v1::{Implementation, InitializeRequest},
};
use serde_json::json;

use crate::acp::{
    client::Client,
    methods::Method,
    relay::Relay,
    rpc::{Reply, RpcResult},
};

pub async fn initialize(
    client: &Client,
    relay: Option<&Relay<'_>>,
    request: InitializeRequest,
) -> RpcResult {
    if let Some(relay) = relay {
        relay.forward_initialize(&request);
    }
    let capabilities = request.client_capabilities;
    client.files.set_capabilities(&capabilities.fs);
    let wants_notices = capabilities.session.is_some_and(|session| session.notices.is_some());
    client.wants_notices.store(wants_notices, Relaxed);

    let names = Method::ALL.iter().map(|method| method.name());
    let extension_methods: Vec<_> = names.filter(|name| name.starts_with('_')).collect();
    let identity = &client.access.identity;
    let cwd = client.access.default_cwd().await;
    Reply::json(json!({
        "protocolVersion": ProtocolVersion::V1,
        "agentInfo": Implementation::new("onbook", env!("CARGO_PKG_VERSION")).title("Onbook"),
        "authMethods": [],
        "agentCapabilities": {
            "loadSession": true,
            "mcpCapabilities": { "http": cfg!(feature = "mcp"), "sse": false },
            "promptCapabilities": { "audio": true, "image": true, "embeddedContext": true },
            "sessionCapabilities": {
                "additionalDirectories": {},
                "close": {},
                "delete": {},
                "fork": {},
                "list": {},
                "resume": {},
            },
            "_meta": { "onbook": { "methods": extension_methods } },
        },
        "_meta": {
            "onbook": {
                "tenant": identity.tenant(),
                "role": identity.role(),
                "user": identity.name(),
                "cwd": cwd.as_deref().and_then(Path::to_str),
            },
            "steering": { "supported": true },
        },
    }))
}
