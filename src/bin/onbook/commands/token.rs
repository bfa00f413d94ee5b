//! `onbook token`.

use std::time::Duration;

use onbook::{Token, UserRole, internal::folders};
use serde_json::{Value, json};

use crate::{
    durations::parse_lifetime,
    error::CliResult,
    output::{Output, table},
    setup::Launcher,
};

#[derive(clap::Subcommand)]
pub enum TokenCommand {
    /// Make a token and print it; it cannot be shown again
    Create {
        #[arg(long)]
        role: RoleArg,
        /// Who owns the sessions made with it [default: for a user, the token's id]
        #[arg(long, value_name = "NAME")]
        user: Option<String>,
        /// How long it works, such as 15m, 12h or 90d [default: until it is revoked]
        #[arg(long, value_name = "AGE", value_parser = parse_lifetime)]
        expires_in: Option<Duration>,
    },
    /// List the tenant's tokens, without their secrets
    List,
    /// Revoke a token, and end the connections that use it
    Revoke { id: String },
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum RoleArg {
    /// Sees all of the tenant's sessions, and changes its plugins
    Admin,
    /// Sees only its own sessions, and is confined to its own folder
    User,
    /// Acts as an admin in any tenant
    Operator,
}

pub async fn run(launcher: &mut Launcher<'_>, command: TokenCommand, output: Output) -> CliResult {
    let started = launcher.start_runtime().await?;
    let id = &launcher.global.tenant;
    let is_new = matches!(command, TokenCommand::Create { .. })
        && !folders::tenant(&started.home, id).exists()
        && !started.known_tenants().await?.contains(id);
    let tokens = started.runtime.tenant(id).open().await?.tokens();
    match command {
        TokenCommand::Create { role, user, expires_in } => {
            let role = match role {
                RoleArg::Admin => UserRole::Admin,
                RoleArg::User => UserRole::User,
                RoleArg::Operator => UserRole::Operator,
            };
            let (secret, token) = match expires_in {
                Some(lifetime) => tokens.create_expiring(role, user.as_deref(), lifetime).await?,
                None => tokens.create(role, user.as_deref()).await?,
            };
            if is_new {
                output.note(format!(
                    "Tenant {id} was unknown, so this is a token for a new tenant. If you meant another, see \
                     `onbook tenant list`, and run `onbook tenant delete {id} --yes`."
                ));
            }
            let mut created = token_json(&token);
            created["token"] = secret.as_str().into();
            output.result(&created, || [secret])
        }
        TokenCommand::List => {
            let tokens = tokens.list().await?;
            let listed: Vec<_> = tokens.iter().map(token_json).collect();
            output.result(&json!({ "tokens": listed }), || match &tokens[..] {
                [] => vec!["There are no tokens. Make one with `onbook token create`.".to_owned()],
                all => table(
                    ["ID", "ROLE", "USER", "CREATED", "EXPIRES"],
                    all.iter().map(row).collect(),
                ),
            })
        }
        TokenCommand::Revoke { id } => {
            tokens.revoke(&id).await?;
            output.result(&json!({ "id": id }), || [format!("Revoked token {id}.")])
        }
    }
}

fn token_json(Token { id, identity, created, expires, .. }: &Token) -> Value {
    let role = identity.role();
    let user = identity.name();
    let expires = expires.map(|at| at.to_string());
    json!({ "id": id, "role": role, "user": user, "created": created.to_string(), "expires": expires })
}

fn row(Token { id, identity, created, expires, .. }: &Token) -> [String; 5] {
    let user = identity.name().unwrap_or("-").to_owned();
    let expires = expires.map_or("-".to_owned(), |at| at.to_string());
    [id.clone(), identity.role().to_string(), user, created.to_string(), expires]
}
