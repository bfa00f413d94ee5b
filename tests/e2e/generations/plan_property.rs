//! For random catalogs, profiles and changes, each session's next system prompt is what the plan said.

use fastrand::Rng;
use onbook::{
    ChangeList, ErrorCode, Plan, Plugin, PluginUpdates, Profile, ProfileUpdates, Session,
    SessionOptions,
};

use crate::support::{env::TestEnv, markers::TENANT};

const SEEDS: u64 = 8;
const ROUNDS: usize = 8;
const PLUGINS: [&str; 4] = ["a", "b", "c", "d"];
const TEMPLATES: [&str; 5] = [
    "${base_prompt}",
    "Own.",
    "In ${cwd}: ${plugin_sections} and then ${skills} at last",
    "${plugin_sections}\n${agents_md}\n${skills_section}.",
    "Before.\n${base_prompt}\nAfter.",
];

fn lines(rng: &mut Rng) -> String {
    Vec::from_iter(
        (0..rng.usize(..6)).map(|_| ["one", "two", "- three", "", "+ four é"][rng.usize(..5)]),
    )
    .join("\n")
}

fn template(rng: &mut Rng) -> String {
    format!("{}{}", TEMPLATES[rng.usize(..TEMPLATES.len())], lines(rng))
}

fn plugin(rng: &mut Rng, id: &str) -> Plugin {
    let mut plugin = Plugin::new(id).instructions(&lines(rng));
    if rng.bool() {
        plugin = plugin.skill(
            ["tidy", "sort"][rng.usize(..2)],
            &format!("Does {}", rng.u8(..3)),
            "Text.",
        );
    }
    if rng.u8(..3) > 0 {
        plugin = plugin.profile(Profile::new("guest", &template(rng)));
    }
    plugin
}

fn edit_tenant_files(env: &TestEnv, rng: &mut Rng) {
    match rng.u8(..3) {
        0 => env.files.system_md(&template(rng)),
        1 => env.files.agent_file(TENANT, "clerk", &template(rng)),
        _ => env.files.skill(TENANT, "tidy", &format!("Tidies {}", rng.u8(..3))),
    };
}

async fn random_list(env: &TestEnv, rng: &mut Rng) -> ChangeList {
    let now = env.tenant.plugins().list().await.unwrap();
    let mut list = env.tenant.plugins().change();
    if rng.u8(..4) == 0 {
        return list.rollback(Some(rng.u64(..=now.generation)), rng.bool());
    }
    for id in PLUGINS {
        let is_installed = now.plugins.iter().any(|it| it.id == id);
        list = match rng.u8(..8) {
            0 | 1 => list.install(plugin(rng, id)),
            2 if is_installed => list.remove(id),
            3 if is_installed => list.disable(id),
            4 if is_installed => list.enable(id),
            _ => list,
        };
    }
    if rng.u8(..3) == 0 {
        edit_tenant_files(env, rng);
        list = list.reload();
    }
    list
}

async fn random_session(env: &TestEnv, rng: &mut Rng) -> Option<Session> {
    let folder = format!("project{}", rng.u32(..));
    let options = match rng.u8(..3) {
        0 => SessionOptions::default(),
        _ => {
            env.files.write(format!("{folder}/AGENTS.md"), lines(rng));
            if rng.bool() {
                env.files.skill(&folder, "local", "The project's");
            }
            SessionOptions::new(env.files.path(folder))
        }
    };
    let options = options.profile(["default", "default", "clerk", "guest"][rng.usize(..4)]);
    let follows =
        [PluginUpdates::Live, PluginUpdates::Live, PluginUpdates::Append, PluginUpdates::Frozen];
    env.tenant.sessions().create(options.plugin_updates(follows[rng.usize(..4)])).await.ok()
}

/// Whether `diff` takes `before` to `after`: their lines differ by exactly its removals and additions, in
/// its order.
fn is_diff_of(diff: &str, before: &[&str], after: &[&str]) -> bool {
    let steps = Vec::from_iter(diff.split_terminator('\n').filter(|line| !line.starts_with("@@")));
    let mut reached = std::collections::BTreeSet::new();
    let mut next = vec![(0, 0, 0)];
    while let Some(position @ (step, old, new)) = next.pop() {
        if !reached.insert(position) {
            continue;
        }
        let is_same = before.get(old).is_some_and(|line| after.get(new) == Some(line));
        next.extend(is_same.then_some((step, old + 1, new + 1)));
        next.extend(match steps.get(step).map(|line| line.split_at(1)) {
            Some(("-", line)) if before.get(old) == Some(&line) => Some((step + 1, old + 1, new)),
            Some(("+", line)) if after.get(new) == Some(&line) => Some((step + 1, old, new + 1)),
            Some((" ", line)) if is_same && before[old] == line => {
                Some((step + 1, old + 1, new + 1))
            }
            _ => None,
        });
    }
    reached.contains(&(steps.len(), before.len(), after.len()))
}

/// Returns what the plan said of the session.
async fn check_next_request(
    env: &TestEnv,
    plan: &Plan,
    session: &Session,
    before: &str,
) -> &'static str {
    let outcome = async { session.prompt("Hi").await?.finish().await }.await;
    if plan.failing.sessions.iter().any(|it| it.session_id == *session.id()) {
        assert_eq!(outcome.unwrap_err().code(), ErrorCode::StaleBinding);
        return "fails";
    }
    outcome.unwrap();
    let after = env.mock.last().system();
    let planned = plan.prompts.iter().find(|it| it.session_ids.contains(session.id()));
    let diff = planned.map_or("", |it| &it.diff);
    let [old, new] = [before, &after].map(|text| Vec::from_iter(text.split('\n')));
    assert!(is_diff_of(diff, &old, &new), "{diff}\n== from\n{before}\n== to\n{after}");
    assert_eq!(planned.is_some(), before != after);
    if planned.is_some() { "changes" } else { "stays" }
}

#[tokio::test]
async fn each_sessions_next_system_prompt_is_what_the_plan_said() {
    let mut outcomes = Vec::new();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let updates = if seed % 4 == 3 { ProfileUpdates::Pinned } else { ProfileUpdates::Follow };
        let env =
            TestEnv::with(move |it| it.profile_updates(updates).store(onbook::Memory::default()))
                .await;
        env.files.agent_file(TENANT, "clerk", &template(&mut rng));
        env.tenant
            .plugins()
            .change()
            .reload()
            .install(plugin(&mut rng, "a"))
            .apply()
            .await
            .unwrap();
        let mut sessions = Vec::new();
        for _ in 0..ROUNDS {
            sessions.extend(random_session(&env, &mut rng).await);
            let mut prompts = Vec::new();
            for session in &sessions {
                if rng.u8(..6) == 0 {
                    session.unload().await;
                    env.reopen(session).await;
                }
                prompts.push(session.inspect().await.unwrap().agents.remove(0).system_prompt);
            }
            let plan = random_list(&env, &mut rng).await.plan().await.unwrap();
            let report = plan.clone().apply().await.unwrap();
            assert_eq!((plan.sessions, &plan.changes), (sessions.len(), &report.changes));
            assert_eq!(
                (plan.exempt.count, plan.failing.count),
                (report.exempt.count, report.failed.len())
            );
            for (session, before) in sessions.iter().zip(&prompts) {
                outcomes.push(check_next_request(&env, &plan, session, before).await);
            }
        }
    }
    for kind in ["changes", "stays", "fails"] {
        assert!(outcomes.iter().filter(|it| **it == kind).count() >= 5, "too few of {kind}");
    }
}

#[test]
fn a_diff_that_leaves_out_or_adds_a_line_does_not_fit() {
    let fits = |diff| is_diff_of(diff, &["a", "b"], &["a", "c"]);
    assert_eq!(
        ["@@\n a\n-b\n+c\n", "", "-b\n", "-b\n+c\n+d\n", " x\n-b\n+c\n"].map(fits),
        [true, false, false, false, false]
    );
}
