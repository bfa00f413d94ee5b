//! Skills and agents as the model uses them.

use std::sync::Arc;

use onbook::{Effect, HookError, Tool, ToolContext, ToolOutput, async_trait};
use tokio::sync::Barrier;

use super::*;
use crate::support::{mock::Reply, program::in_time};

const SKILL: &str = "skills/s/SKILL.md";

fn skill(body: &str) -> String {
    format!("---\ndescription: d\n---\n{body}")
}

/// The results of these calls, all made in one step.
async fn results(world: &World, calls: &[(&str, Value)]) -> Vec<String> {
    world.mock.script([Reply::calls(calls.iter().cloned())]);
    world.ask(&world.session().await, "Go").await.results()
}

#[tokio::test]
async fn a_skill_comes_with_its_arguments_its_plugins_instructions_and_its_files() {
    let world = World::start().await;
    let body = skill("Read ${KIMI_SKILL_DIR}/$0.md$1");
    let fields = json!({"skills": "./skills", "skillInstructions": "Mind $0."});
    world.add(KIMI, fields, &[(SKILL, &body), ("skills/s/notes.md", "Bundled")]).await;
    std::fs::remove_dir_all(world.files.path("plugins")).unwrap();
    let folder = world.copies()[0].join("skills/s");
    let notes = folder.join("notes.md");
    let calls =
        [("skill", json!({"name": "s", "arguments": "notes"})), ("read", json!({"path": notes}))];
    let [loaded, read] = &results(&world, &calls).await[..] else { panic!() };
    let expected = format!(
        "The files of this skill are in {folder:?}.\n\nMind $0.\n\nRead {}",
        notes.display()
    );
    assert_eq!(*loaded, expected);
    assert!(read.contains("Bundled"), "{read}");
}

#[tokio::test]
async fn numbers_stay_in_a_skill_whose_host_has_no_placeholders() {
    let world = World::start().await;
    for manifest in [CODEX, GEMINI] {
        world.add(manifest, json!({}), &[(SKILL, &skill("awk '{print $1}' costs $0.50"))]).await;
        let loaded =
            results(&world, &[("skill", json!({"name": "p:s", "arguments": "a b"}))]).await;
        assert!(
            loaded[0].ends_with("\n\nawk '{print $1}' costs $0.50\n\nARGUMENTS: a b"),
            "{loaded:?}"
        );
    }
}

#[tokio::test]
async fn a_skill_for_users_only_is_kept_from_the_model() {
    let world = World::start().await;
    let text = "---\ndescription: \"@hidden\"\ndisable-model-invocation: true\n---\nDeploy";
    world.add(CLAUDE, json!({}), &[(SKILL, text), ("skills/t/SKILL.md", "@shown")]).await;
    let refused = results(&world, &[("skill", json!({"name": "s"}))]).await;
    assert!(refused[0].contains("There is no skill"), "{refused:?}");
    assert_eq!(world.mock.last().marks(), "shown");
    assert_eq!(world.tenant.plugins().commands().await.unwrap()[0].name, "p:s");
}

#[tokio::test]
async fn a_plugins_agent_is_a_profile_for_task_with_our_tools() {
    let world = World::start().await;
    let agent = "---\ndescription: Finds geese\nmodel: sonnet\n\
        tools: Read, search_file_content, Bash(git log:*)\n---\nYou scout.";
    world.add(CLAUDE, json!({}), &[("agents/scout.md", agent)]).await;
    let task = Reply::call("task", json!({"prompt": "Count", "profile": "scout"}));
    world.mock.script([task, Reply::say("Seven.")]);
    assert_eq!(world.ask(&world.session().await, "Go").await.results(), ["Seven."]);
    let [parent, child, _] = &world.mock.requests()[..] else { panic!() };
    assert!(parent.text().contains("scout: Finds geese"));
    let mut tools = child.tools();
    tools.sort();
    assert_eq!((&*child.system(), &*tools.join(" ")), ("You scout.", "grep read"));
}

/// Meets the test twice: when it has started, and when it may end.
struct Slow(Arc<Barrier>);

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

#[async_trait]
impl Tool for Slow {
    type Args = Nothing;

    fn name(&self) -> &str {
        "slow"
    }

    fn description(&self) -> &str {
        "Takes its time."
    }

    fn effect(&self) -> Effect {
        Effect::Write
    }

    async fn call(&self, _: Nothing, _: &ToolContext) -> Result<ToolOutput, HookError> {
        self.0.wait().await;
        self.0.wait().await;
        Ok("Done".into())
    }
}

#[tokio::test]
async fn a_step_sees_one_whole_version_whose_files_go_when_it_ends() {
    let meeting = Arc::new(Barrier::new(2));
    let theirs = meeting.clone();
    let world = World::with(move |builder| builder.tool(Slow(theirs.clone()))).await;
    let install = async |n: u32| {
        let fields = json!({"skills": "./skills", "skillInstructions": format!("@with{n}"), "systemPrompt": format!("@text{n}")});
        world.add(KIMI, fields, &[(SKILL, &skill(&format!("@body{n}")))]).await;
    };
    install(1).await;
    let session = world.session().await;
    let _idle = world.session().await;
    let old = world.copies().remove(0);
    let load = ("skill", json!({"name": "s"}));
    world.mock.script([Reply::calls([("slow", json!({})), load.clone()]), Reply::calls([load])]);
    let mut turn = session.prompt("Go").await.unwrap();
    let allowing = async {
        while let Some(event) = turn.next().await {
            if let onbook::Event::Permission(permission) = event {
                permission.answer(onbook::Approval::AllowOnce);
            }
        }
    };
    let updating = async {
        meeting.wait().await;
        install(2).await;
        assert_eq!((old.exists(), world.copies().len()), (true, 2));
        meeting.wait().await;
    };
    in_time(async { tokio::join!(allowing, updating) }).await;
    turn.finish().await.unwrap();

    let last = world.mock.last();
    let loaded = crate::support::marks::marks(&last.results().join(" "));
    assert_eq!((&*loaded, &*last.marks()), ("with1 body1 with2 body2", "text2"));
    in_time(async {
        while old.exists() {
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(world.copies().len(), 1);
}
