//! Plans, rollbacks and exposure on three nodes.

use std::{cell::Cell, collections::BTreeSet, fs};

use futures_util::future::join_all;
use serde_json::{Value, json};

use super::harness::TestCluster;
use crate::{
    http::with_refund_tool,
    support::{
        http_api::ApiClient,
        markers::TENANT,
        mock::{RecordedRequest, Reply},
        postgres::{Database, eventually},
        program::Program,
    },
};

const BUSY_SESSIONS: usize = 12;

fn install(text: &str) -> Value {
    json!({"changes": [{"op": "install", "plugin": {"name": "kit", "instructions": text}}]})
}

/// Every prompt is the id of its session and a word.
fn session_of(sent: &RecordedRequest) -> String {
    let prompt = sent.texts().into_iter().find(|text| !text.starts_with('<')).unwrap();
    prompt.split(' ').next().unwrap().to_owned()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_rollback_under_load_reaches_every_node_and_exposure_is_what_the_model_received() {
    let cluster = TestCluster::start(Database::scratch(), 3, "").await;
    let nodes =
        [0, 1, 2].map(|n| ApiClient::new(&cluster.nodes[n].address().unwrap(), &cluster.token));
    let mock = &cluster.mock;
    mock.intercept(|sent| {
        let wants_refund =
            sent.texts().iter().any(|text| text.ends_with(" refund")) && sent.results().is_empty();
        wants_refund.then(|| Reply::call("refund", json!({})))
    });
    nodes[0].ok("POST /plugins/apply", install("@good")).await;
    let mut busy = Vec::new();
    for index in 0..BUSY_SESSIONS {
        let follows = if index % 2 == 0 { "live" } else { "append" };
        let id =
            cluster.client(index % 3).await.session_with(json!({"pluginUpdates": follows})).await;
        busy.push((id, &nodes[index % 3]));
    }
    let start_waiting = async |node: &ApiClient| {
        let id = node.session(with_refund_tool()).await;
        node.turn(&id, &format!("{id} refund")).await
    };
    let mut waiting = join_all(nodes.iter().map(start_waiting)).await;

    let is_running = Cell::new(true);
    let after_rollback = Cell::new(false);
    let load = join_all(busy.iter().map(async |(id, node)| {
        while is_running.get() {
            let word = if after_rollback.get() { "later" } else { "earlier" };
            assert_eq!(node.turn(id, &format!("{id} {word}")).await["stopReason"], "end_turn");
        }
    }));
    let until_all_sent = async |text: &str| {
        let senders = || {
            BTreeSet::from_iter(
                mock.requests().iter().filter(|it| it.text().contains(text)).map(session_of),
            )
        };
        eventually(async || busy.iter().all(|(id, _)| senders().contains(id)).then_some(())).await;
    };
    let changes = async {
        let plan = nodes[1].ok("POST /plugins/plan", install("@bad")).await;
        assert_eq!(
            [&plan["sessions"], &plan["prompts"][0]["sessions"], &plan["reminded"]],
            [15, 9, 6],
            "{plan}"
        );
        nodes[1].ok("POST /plugins/apply", install("@bad")).await;
        until_all_sent("@bad").await;
        waiting.extend(join_all(nodes.iter().map(start_waiting)).await);
        nodes[2].answer(&waiting.remove(0), json!({"allow": false})).await;
        eventually(async || {
            mock.requests().iter().any(|it| !it.results().is_empty()).then_some(())
        })
        .await;

        let report = nodes[2].ok("POST /plugins/rollback", json!({})).await;
        assert_eq!(
            [&report["converged"], &report["late"], &report["failed"]],
            [&json!(18), &json!([]), &json!([])]
        );
        after_rollback.set(true);
        for turn in &waiting {
            nodes[0].answer(turn, json!({"allow": false, "reason": "later"})).await;
        }
        let answered = || mock.requests().iter().filter(|it| !it.results().is_empty()).count();
        eventually(async || (answered() == 6).then_some(())).await;
        until_all_sent(" later").await;
        is_running.set(false);
    };
    tokio::join!(load, changes);

    let (exposed, others): (Vec<_>, Vec<_>) =
        mock.requests().into_iter().partition(|it| it.text().contains("@bad"));
    assert!(exposed.iter().all(|it| !it.text().contains("later")));
    assert!(others.iter().all(|it| it.markers() == "good"));
    let mut received = Vec::from_iter(exposed.iter().map(session_of));
    received.sort();
    let page = nodes[0].get("/plugins/exposure?generation=2").await;
    let items = page["items"].as_array().unwrap();
    let listed = items.iter().flat_map(|it| {
        it["requests"].as_array().unwrap().iter().map(|_| it["sessionId"].as_str().unwrap())
    });
    assert_eq!(Vec::from_iter(listed), received);
    assert_eq!(items.iter().map(|it| it["calls"].as_array().unwrap().len()).sum::<usize>(), 3);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_node_rolls_back_to_a_generation_from_before_the_store_was_copied() {
    let old = Program::new().await;
    for version in [1, 2] {
        old.files.write(
            format!("{TENANT}/skills/tidy/SKILL.md"),
            format!("---\ndescription: d\n---\n@tidy{version}"),
        );
        old.run("plugin install").arg(old.files.test_plugin(version)).await.ok();
    }
    let database = Database::scratch();
    old.run("store copy --to").arg(database.url()).await.ok();
    fs::remove_dir_all(old.files.path("plugins")).unwrap();

    let new = Program::configured(&format!("store = {:?}", database.url())).await;
    new.run("plugin rollback 2").await.ok();
    assert_eq!(new.run("plugin reload --json").await.json()["kind"], "none");
    new.mock
        .script([Reply::calls(["tidy", "lint"].map(|name| ("skill", json!({ "name": name }))))]);
    new.run_with_mock("run Hi").await.ok();
    let sent = new.mock.last();
    assert_eq!(sent.markers(), "skill1 text1");
    assert!(
        sent.results()[0].ends_with("@tidy1") && sent.results()[1].ends_with("@body"),
        "{:?}",
        sent.results()
    );
}
