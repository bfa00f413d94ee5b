//! Access tokens, through the API and the program.

use onbook::{ErrorCode, Identity, Result, UserRole};

use crate::support::{
    chat::{assert_error, error_code},
    env::TestEnv,
    faults::Op,
};

#[tokio::test]
async fn a_secret_authenticates_as_its_tenant_role_and_user() -> Result<()> {
    let env = TestEnv::start().await;
    let acme = env.runtime.tenant("acme").open().await?;
    let tokens = acme.tokens();
    let id = || acme.id().clone();
    let mut made = Vec::new();
    for (role, name) in [
        (UserRole::Admin, None),
        (UserRole::Admin, Some("root")),
        (UserRole::User, Some("Zoë O'Neil")),
        (UserRole::User, None),
    ] {
        let (secret, token) = tokens.create(role, name).await?;
        let digits = secret.strip_prefix("onbook_").unwrap();
        assert!(digits.len() == 64 && digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        assert_eq!(env.runtime.authenticate(&secret).await?.as_ref(), Some(&token));
        for wrong in ["", &token.id, &secret[..70], &secret.to_uppercase(), &format!("{secret} ")] {
            assert_eq!(env.runtime.authenticate(wrong).await?, None);
        }
        made.push(token);
    }
    let expected = [
        Identity::admin(id(), None),
        Identity::admin(id(), Some("root".into())),
        Identity::user(id(), "Zoë O'Neil"),
        Identity::user(id(), &made[3].id),
    ];
    assert_eq!(Vec::from_iter(made.iter().map(|token| token.identity.clone())), expected);
    made.sort_by_key(|token| (token.created.unix_ms(), token.id.clone()));
    assert_eq!((tokens.list().await?, env.tenant.tokens().list().await?), (made, vec![]));

    for name in ["", " ", "a\nb", "a\0", &"x".repeat(257)] {
        let refused = tokens.create(UserRole::User, Some(name)).await;
        assert_error(refused, ErrorCode::InvalidInput, "is not a user's name");
    }
    Ok(())
}

#[tokio::test]
async fn another_process_sees_a_revocation_at_once() -> Result<()> {
    let env = TestEnv::start().await;
    let other_process = env.second_process().await.runtime;
    let tokens = env.tenant.tokens();
    assert!(!onbook::internal::has_tokens(&other_process).await?);
    let (secret, token) = tokens.create(UserRole::Admin, None).await?;
    let rival = other_process.tenant("rival").open().await?;
    assert_eq!(error_code(rival.tokens().revoke(&token.id).await), ErrorCode::TokenNotFound);
    assert!(!tokens.revoke(&secret).await.unwrap_err().to_string().contains(&secret));
    assert!(
        other_process.authenticate(&secret).await?.is_some()
            && other_process.revocation_count().await? == 0
    );

    tokens.revoke(&token.id).await?;
    assert_eq!(
        (other_process.authenticate(&secret).await?, other_process.revocation_count().await?),
        (None, 1)
    );
    assert!(onbook::internal::has_tokens(&other_process).await?);
    Ok(())
}

#[tokio::test]
async fn the_store_holds_no_secret() -> Result<()> {
    let env = TestEnv::start().await;
    let (secret, token) = env.tenant.tokens().create(UserRole::User, None).await?;
    env.runtime.shutdown().await?;
    let stored = String::from_utf8_lossy(&std::fs::read(env.database()).unwrap()).into_owned();
    assert!(stored.contains(&token.id) && !stored.contains(&secret[7..23]));
    Ok(())
}

#[tokio::test]
async fn a_store_failure_is_not_reported_as_a_wrong_token() -> Result<()> {
    let (env, faults) = TestEnv::faulty().await;
    let (secret, _) = env.tenant.tokens().create(UserRole::Admin, None).await?;
    faults.fail(Op::Tokens);
    assert_eq!(error_code(env.runtime.authenticate(&secret).await), ErrorCode::StoreUnavailable);
    faults.fail(Op::Tokens);
    assert_eq!(error_code(env.runtime.check_store().await), ErrorCode::StoreUnavailable);
    faults.heal();
    env.runtime.check_store().await
}

#[cfg(feature = "cli")]
#[tokio::test]
async fn the_cli_creates_lists_and_revokes_tokens() {
    use crate::support::program::{Program, column};

    let program = Program::new().await;
    let printed = program.run("token create --tenant acme --role user --user ann").await.ok();
    assert!(printed.starts_with("onbook_") && printed.len() == 72, "{printed:?}");
    let listed = program.run("token list --tenant acme --json").await.json();
    let [id] = column(&listed["tokens"], "id")[..] else { panic!("{listed}") };
    let table = program.run("token list --tenant acme").await.ok();
    let words: Vec<_> = table.split_whitespace().collect();
    let created = listed["tokens"][0]["created"].as_str().unwrap();
    assert_eq!(
        words,
        ["ID", "ROLE", "USER", "CREATED", "EXPIRES", id, "user", "ann", created, "-"]
    );

    program.run("token revoke").arg(id).await.expect_error("tenant default has no token");
    program.run("token revoke --tenant acme").arg(id).await.ok();
    assert!(program.run("token list --tenant acme").await.ok().starts_with("There are no tokens."));
    let admin = program.run("token create --role admin --json").await.json();
    assert!(admin["role"] == "admin" && admin["user"].is_null() && admin["token"].is_string());
    assert_eq!(program.run("token create").await.status, Some(2));
}
