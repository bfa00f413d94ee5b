use onbook::{Runtime, SessionOptions};

use super::{ask, history};

const INTRO: &str = "This is echo, an offline stand-in for a model.";

#[tokio::test]
async fn echo_reports_the_mode_plugins_and_skills() {
    let folder = tempfile::tempdir().unwrap();
    let runtime = Runtime::builder().compaction_tail(1).start().await.unwrap();
    let tenant = runtime.tenant("default").open().await.unwrap();
    let session = tenant.sessions().create(SessionOptions::new(folder.path())).await.unwrap();

    let outcome = ask(&session, "hi").await.unwrap();
    assert_eq!(outcome.text, format!("{INTRO}\nMode: default\nPlugins: none\nSkills: none"));
    assert!(outcome.usage.input > 0 && outcome.usage.output > 0);

    session.set_mode("plan").await.unwrap();
    let plugin = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/plugins/house-style");
    tenant.plugins().install(plugin).await.unwrap();
    let expected = format!("{INTRO}\nMode: plan\nPlugins: house-style\nSkills: commit-message");
    assert_eq!(ask(&session, "hi").await.unwrap().text, expected);

    session.compact().await.unwrap();
    assert!(history(&session).await[0].contains("It cannot summarise."));
    assert_eq!(ask(&session, "hi").await.unwrap().text, expected);
}
