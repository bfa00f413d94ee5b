//! A support desk for the customers of several shops, behind the host's own login.
//!
//! ```sh
//! cargo run --example service                  # on port 7421, with the offline `echo` model
//! cargo run --example service -- 7421 http://127.0.0.1:8080/v1 MODEL
//! ```
//!
//! It speaks ACP at `/agents/acp`, and keeps its data in `./support-desk`. The client in
//! `examples/client` can talk to it.
//!
//! Neither a customer nor the model is trusted. The agent has no file or shell tools, each tool acts only
//! for the customer who has logged in, a refund waits for the shop's staff, and each customer has a quota.

use std::{env, error::Error, net::Ipv4Addr, time::Duration};

use axum::{
    Router,
    http::{header::AUTHORIZATION, request::Parts},
    routing::get,
};
use onbook::{
    Caller, Effect, HookError, Identity, OpenAi, Period, Profile, Resolver, Result, Runtime,
    TenantBuilder, TenantId, Tool, ToolContext, ToolOutput, ToolRule, async_trait,
    server::{Authenticate, Server},
};
use tokio::{net::TcpListener, signal};

const POLICY: &str = "Help with orders only. Never promise a refund that has not been made.";

// These three stand for your database.
/// A key, with its shop and its customer.
const CUSTOMERS: [(&str, &str, &str); 3] =
    [("key-1", "acme", "ada"), ("key-2", "acme", "bob"), ("key-3", "globex", "ada")];
/// A key, with its shop and its member of staff.
const STAFF: [(&str, &str, &str); 1] = [("key-4", "acme", "staff:grace")];
/// A shop and a customer, with the number of an order of theirs.
const ORDERS: [(&str, &str, u64); 2] = [("acme", "ada", 1843), ("globex", "ada", 7)];

struct Login;

#[async_trait]
impl Authenticate for Login {
    async fn authenticate(&self, request: &Parts) -> Result<Option<Identity>> {
        let header = request.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
        let presented = header.and_then(|header| header.strip_prefix("Bearer "));
        let is_presented = |(key, ..): &(&str, &str, &str)| presented == Some(key);
        if let Some((_, shop, name)) = CUSTOMERS.into_iter().find(is_presented) {
            return Ok(Some(Identity::user(shop.parse()?, name)));
        }
        if let Some((_, shop, name)) = STAFF.into_iter().find(is_presented) {
            return Ok(Some(Identity::admin(shop.parse()?, Some(name.to_owned()))));
        }
        Ok(None)
    }
}

/// Each shop is a tenant.
struct Shops;

#[async_trait]
impl Resolver for Shops {
    async fn resolve(&self, id: &TenantId, tenant: TenantBuilder) -> Result<TenantBuilder> {
        let template = format!("You are the support desk of {id}.${{plugin_sections}}");
        let desk = Profile::new(Profile::DEFAULT, &template).tools(["orders", "refund"]);
        Ok(tenant.profile(desk).max_concurrent_turns(8).user_token_quota(200_000, Period::Day))
    }
}

/// The shop and the customer come from the login, so the model cannot act for someone else.
fn orders_of(caller: &Caller) -> Vec<u64> {
    let is_callers = |(shop, customer, _): &(&str, &str, u64)| {
        caller.tenant().as_str() == *shop && caller.user() == Some(customer)
    };
    ORDERS.into_iter().filter(is_callers).map(|(.., number)| number).collect()
}

struct Orders;

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArguments {}

#[async_trait]
impl Tool for Orders {
    type Args = NoArguments;

    fn name(&self) -> &str {
        "orders"
    }

    fn description(&self) -> &str {
        "List the numbers of the customer's orders."
    }

    fn effect(&self) -> Effect {
        Effect::Read
    }

    async fn call(&self, _: NoArguments, context: &ToolContext) -> Result<ToolOutput, HookError> {
        Ok(format!("{:?}", orders_of(context.caller())).into())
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

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn call(&self, order: Order, context: &ToolContext) -> Result<ToolOutput, HookError> {
        if !orders_of(context.caller()).contains(&order.number) {
            return Ok(ToolOutput::error("The customer has no such order."));
        }
        Ok(format!("Order {} is refunded.", order.number).into())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = env::args().skip(1);
    let port = arguments.next().map_or(Ok(7421), |port| port.parse())?;
    let mut runtime = Runtime::builder()
        .home("support-desk")
        .resume_turns(true)
        .resolver(Shops)
        .instructions(POLICY)
        .builtin_tools(Vec::<String>::new())
        .tool(Orders)
        .tool(Refund)
        // Without this rule, customers could approve their own refunds.
        .tool_rule("refund", ToolRule::Admin);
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
