//! A service that gives each of its customers agents, behind its own login.
//!
//! ```sh
//! cargo run --example service                  # on port 7421, with the offline `echo` model
//! cargo run --example service -- 7421 http://127.0.0.1:8080/v1 MODEL
//! ```
//!
//! It speaks ACP at `/agents/acp`. The client in `examples/client` can talk to it.

use std::{env, error::Error, net::Ipv4Addr, time::Duration};

use axum::{
    Router,
    http::{header::AUTHORIZATION, request::Parts},
    routing::get,
};
use onbook::{
    Effect, HookError, Identity, OpenAi, Profile, Resolver, Result, Runtime, TenantBuilder,
    TenantId, Tool, ToolContext, ToolOutput, async_trait,
    server::{Authenticate, Server},
};
use tokio::{net::TcpListener, signal};

// These two stand for your database.
/// A key, with its tenant and its user.
const KEYS: [(&str, &str, &str); 3] =
    [("key-1", "acme", "ada"), ("key-2", "acme", "bob"), ("key-3", "globex", "ada")];
/// A tenant and a user, with the number of an order of theirs.
const ORDERS: [(&str, &str, u64); 2] = [("acme", "ada", 1843), ("globex", "ada", 7)];

struct Login;

#[async_trait]
impl Authenticate for Login {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let presented = header.and_then(|header| header.strip_prefix("Bearer "));
        let Some((_, tenant, user)) = KEYS.into_iter().find(|(key, ..)| presented == Some(key))
        else {
            return Ok(None);
        };
        Ok(Some(Identity::user(tenant.parse()?, user)))
    }
}

struct Customers;

#[async_trait]
impl Resolver for Customers {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        let desk = Profile::new(Profile::DEFAULT, &format!("You are the support desk of {id}."));
        Ok(tenant.profile(desk.tools(["refund"])).max_concurrent_turns(8))
    }
}

struct Refund;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Order {
    /// The number on the receipt.
    number: u64,
}

#[async_trait]
impl Tool for Refund {
    type Args = Order;

    fn name(&self) -> &str {
        "refund"
    }

    fn description(&self) -> &str {
        "Refund one of the customer's orders."
    }

    /// It does more than read, so the client is asked first.
    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn call(&self, order: Order, context: &ToolContext) -> Result<ToolOutput, HookError> {
        // These come from the login, so the model cannot act as someone else.
        let tenant = context.caller().tenant().as_str();
        let user = context.caller().user().ok_or("nobody is logged in")?;
        if !ORDERS.contains(&(tenant, user, order.number)) {
            return Ok(ToolOutput::error(format!("{user} has no such order at {tenant}.")));
        }
        Ok(format!("{tenant} has refunded order {} to {user}.", order.number).into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let port = arguments.next().map_or(Ok(7421), |port| port.parse())?;
    let home = tempfile::tempdir()?;
    let mut runtime = Runtime::builder().home(home.path()).resolver(Customers).tool(Refund);
    if let Some(url) = arguments.next() {
        let name = arguments.next().ok_or("give the model's name after its server's URL")?;
        runtime = runtime.model(OpenAi::new(name).base_url(&url)?);
    }

    let server = Server::new(runtime.start().await?).authenticate(Login);
    let app = Router::new().route("/", get("Your own pages.\n")).nest("/agents", server.router());
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
    println!("listening on http://{}", listener.local_addr()?);

    let stop = async {
        let _ = signal::ctrl_c().await;
        server.drain(Duration::from_secs(10)).await
    };
    let ((), drained) = tokio::join!(server.serve(listener, app), stop);
    Ok(drained?)
}
