//! `onbook token`.

use onbook::{Token, Tokens, UserRole};
use serde_json::{Value, json};

use crate::{
    error::CliResult,
    output::{Output, table},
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
    /// Sees only its own sessions
    User,
}

pub async fn run(tokens: &Tokens, command: TokenCommand, output: Output) -> CliResult {
    match command {
        TokenCommand::Create { role, user } => {
            let role = match role {
                RoleArg::Admin => UserRole::Admin,
                RoleArg::User => UserRole::User,
            };
            let (secret, token) = tokens.create(role, user.as_deref()).await?;
            let mut created = token_json(&token);
            created["token"] = secret.as_str().into();
            output.result(&created, || [secret])
        }
        TokenCommand::List => {
            let tokens = tokens.list().await?;
            let listed: Vec<_> = tokens.iter().map(token_json).collect();
            output.result(&json!({ "tokens": listed }), || match &tokens[..] {
                [] => vec!["There are no tokens. Make one with `onbook token create`.".to_owned()],
                all => table(["ID", "ROLE", "USER", "CREATED"], all.iter().map(row).collect()),
            })
        }
        TokenCommand::Revoke { id } => {
            tokens.revoke(&id).await?;
            output.result(&json!({ "id": id }), || [format!("Revoked token {id}.")])
        }
    }
}

fn token_json(Token { id, identity, created, .. }: &Token) -> Value {
    let role = identity.role();
    let user = identity.name();
    json!({ "id": id, "role": role, "user": user, "created": created.to_string() })
}

fn row(Token { id, identity, created, .. }: &Token) -> [String; 4] {
    let user = identity.name().unwrap_or("-").to_owned();
    [id.clone(), identity.role().to_string(), user, created.to_string()]
}
