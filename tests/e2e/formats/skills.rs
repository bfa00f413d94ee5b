//! Skills and agents as the model uses them.

use std::sync::Arc;

use onbook::{Effect, HookError, Tool, ToolContext, ToolOutput, async_trait};
use tokio::sync::Barrier;

use super::*;
use crate::support::{env::keep_one, mock::Reply, program::with_timeout};

const SKILL: &str = "skills/s/SKILL.md";

fn skill(body: &str) -> String {
    format!("---\ndescription: d\n---\n{body}")
}

/// The results of these calls, all made in one step.
async fn results(env: &TestEnv, calls: &[(&str, Value)]) -> Vec<String> {
    env.mock.script([Reply::calls(calls.iter().cloned())]);
    env.ask(&env.session().await, "Go").await.results()
}

#[tokio::test]
async fn a_loaded_skill_includes_arguments_plugin_instructions_and_its_folder() {
    let env = TestEnv::start().await;
    let body = skill("Read ${KIMI_SKILL_DIR}/$0.md$1");
    let fields = json!({"skills": "./skills", "skillInstructions": "Mind $0."});
    env.install_plugin(KIMI, fields, &[(SKILL, &body), ("skills/s/notes.md", "Bundled")]).await;
    std::fs::remove_dir_all(env.files.path("plugins")).unwrap();
    let folder = env.installed_copies()[0].join("skills/s");
    let notes = folder.join("notes.md");
    let calls =
        [("skill", json!({"name": "s", "arguments": "notes"})), ("read", json!({"path": notes}))];
    let [loaded, read] = &results(&env, &calls).await[..] else { panic!() };
    let expected = format!(
        "The files of this skill are in {folder:?}.\n\nMind $0.\n\nRead {}",
        notes.display()
    );
    assert_eq!(*loaded, expected);
    assert!(read.contains("Bundled"), "{read}");
}

#[tokio::test]
async fn positional_placeholders_are_left_alone_in_formats_without_them() {
    let env = TestEnv::start().await;
    for manifest in [CODEX, GEMINI] {
        env.install_plugin(manifest, json!({}), &[(SKILL, &skill("awk '{print $1}' costs $0.50"))])
            .await;
        let loaded = results(&env, &[("skill", json!({"name": "p:s", "arguments": "a b"}))]).await;
        assert!(
            loaded[0].ends_with("\n\nawk '{print $1}' costs $0.50\n\nARGUMENTS: a b"),
            "{loaded:?}"
        );
    }
}

#[tokio::test]
async fn a_user_only_skill_is_hidden_from_the_model() {
    let env = TestEnv::start().await;
    let text = "---\ndescription: \"@hidden\"\ndisable-model-invocation: true\n---\nDeploy";
    env.install_plugin(CLAUDE, json!({}), &[(SKILL, text), ("skills/t/SKILL.md", "@shown")]).await;
    let refused = results(&env, &[("skill", json!({"name": "s"}))]).await;
    assert!(refused[0].contains("There is no skill"), "{refused:?}");
    assert_eq!(env.mock.last().markers(), "shown");
    assert_eq!(env.tenant.plugins().commands().await.unwrap()[0].name, "p:s");
}

#[tokio::test]
async fn a_plugin_agent_becomes_a_task_profile_with_mapped_tool_names() {
    let env = TestEnv::start().await;
    let agent = "---\ndescription: Finds geese\nmodel: sonnet\n\
        tools: Read, search_file_content, Bash(git log:*)\n---\nYou scout.";
    env.install_plugin(CLAUDE, json!({}), &[("agents/scout.md", agent)]).await;
    let task = Reply::call("task", json!({"prompt": "Count", "profile": "scout"}));
    env.mock.script([task, Reply::say("Seven.")]);
    assert_eq!(env.ask(&env.session().await, "Go").await.results(), ["Seven."]);
    let [parent, child, _] = &env.mock.requests()[..] else { panic!() };
    assert!(parent.text().contains("scout: Finds geese"));
    let mut tools = child.tools();
    tools.sort();
    assert_eq!((&*child.system(), &*tools.join(" ")), ("You scout.", "grep read"));
}

/// Waits at the barrier twice: once after starting, and once before finishing.
struct BlockingTool(Arc<Barrier>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct NoArgs {}

#[async_trait]
impl Tool for BlockingTool {
    type Args = NoArgs;

    fn name(&self) -> &str {
        "slow"
    }

    fn description(&self) -> &str {
        "Takes its time."
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn call(&self, _: NoArgs, _: &ToolContext) -> Result<ToolOutput, HookError> {
        self.0.wait().await;
        self.0.wait().await;
        Ok("Done".into())
    }
}

#[tokio::test]
async fn a_step_keeps_its_plugin_version_and_old_files_are_deleted_afterwards() {
    let barrier = Arc::new(Barrier::new(2));
    let tool_barrier = barrier.clone();
    let env =
        TestEnv::with(move |builder| keep_one(builder).tool(BlockingTool(tool_barrier.clone())))
            .await;
    let install = async |n: u32| {
        let fields = json!({"skills": "./skills", "skillInstructions": format!("@with{n}"), "systemPrompt": format!("@text{n}")});
        env.install_plugin(KIMI, fields, &[(SKILL, &skill(&format!("@body{n}")))]).await;
    };
    install(1).await;
    let session = env.session().await;
    let _idle = env.session().await;
    let old = env.installed_copies().remove(0);
    let load = ("skill", json!({"name": "s"}));
    env.mock.script([Reply::calls([("slow", json!({})), load.clone()]), Reply::calls([load])]);
    let mut turn = session.prompt("Go").await.unwrap();
    let allowing = async {
        while let Some(event) = turn.next().await {
            if let onbook::Event::Permission(permission) = event {
                permission.answer(onbook::Approval::AllowOnce);
            }
        }
    };
    let updating = async {
        barrier.wait().await;
        install(2).await;
        assert_eq!((old.exists(), env.installed_copies().len()), (true, 2));
        barrier.wait().await;
    };
    with_timeout(async { tokio::join!(allowing, updating) }).await;
    turn.finish().await.unwrap();

    let last = env.mock.last();
    let loaded = crate::support::markers::markers(&last.results().join(" "));
    assert_eq!((&*loaded, &*last.markers()), ("with1 body1 with2 body2", "text2"));
    with_timeout(async {
        while old.exists() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(env.installed_copies().len(), 1);
}
