//! The history of plugin changes.

use onbook::{Identity, Memory, PastChange, Result, TenantId};

use crate::support::{env::TestEnv, faults::Op};

fn outline(changes: &[PastChange]) -> Vec<String> {
    let line = |PastChange { key, by, action, plugin, report, .. }: &PastChange| {
        let plugin = plugin.as_ref().map_or("-", |id| id.as_str());
        format!("{key} {by} {action} {plugin} {}", report.converged)
    };
    changes.iter().map(line).collect()
}

#[tokio::test]
async fn plugin_history_records_the_author_and_is_per_tenant() -> Result<()> {
    let mut env = TestEnv::start().await;
    env.install("style", "Be brief.").await;
    env.session().await;
    let ann = Identity::admin(TenantId::default(), Some("ann".into()));
    let plugins = env.tenant.plugins().on_behalf_of(&ann);
    plugins.disable("style").await?;
    plugins.disable("style").await?;
    plugins.enable("absent").await.unwrap_err();
    plugins.remove("style").await?;
    env.restart().await;

    let plugins = env.tenant.plugins();
    let expected = ["3 ann remove style 1", "2 ann disable style 1", "1 host install style 0"];
    assert_eq!(outline(&plugins.history(None, 9).await?), expected);
    assert_eq!(outline(&plugins.history(Some(3), 1).await?), expected[1..2]);
    assert_eq!(env.runtime.tenant("other").open().await?.plugins().history(None, 9).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_history_write_failure_neither_fails_nor_blocks_a_change() -> Result<()> {
    let (env, faults) = TestEnv::faulty().await;
    faults.fail(Op::Documents);
    assert_eq!(env.install("style", "Be brief.").await.generation, 1);
    assert_eq!(env.tenant.plugins().history(None, 9).await?, []);
    let stalled = faults.hold(Op::Documents);
    env.tenant.plugins().disable("style").await?;
    stalled.release();
    assert_eq!(outline(&env.tenant.plugins().history(None, 9).await?), ["2 host disable style 0"]);
    Ok(())
}

#[tokio::test]
async fn plugin_history_keeps_a_thousand_generations() -> Result<()> {
    let env = TestEnv::with(|builder| builder.store(Memory::default())).await;
    env.install("style", "Be brief.").await;
    let plugins = env.tenant.plugins();
    for _ in 0..501 {
        plugins.disable("style").await?;
        plugins.enable("style").await?;
    }
    assert_eq!(outline(&plugins.history(Some(5), 9).await?), ["4 host disable style 0"]);
    Ok(())
}
