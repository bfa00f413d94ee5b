//! Cleanup of plugin copies and plugin data in a tenant's home.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use onbook::{Memory, Sqlite};

use crate::support::{
    env::{TestEnv, keep_one},
    faults::Op,
};

impl TestEnv {
    fn age_copies(&self) {
        let long_ago = SystemTime::now() - Duration::from_secs(25 * 60 * 60);
        for copy in self.plugin_copies() {
            File::open(copy).unwrap().set_modified(long_ago).unwrap();
        }
    }
}

#[tokio::test]
async fn an_old_unreferenced_copy_is_deleted() {
    let mut env = TestEnv::start().await;
    env.install("kept", "KEPT").await;
    let kept = env.plugin_copies();
    // Roll the store back to before an install, as if its commit had never happened.
    let store = rusqlite::Connection::open(env.database()).unwrap();
    let select = |row: &rusqlite::Row| <(u64, String)>::try_from(row);
    let before = store.query_row("SELECT generation, body FROM catalogs", [], select).unwrap();
    env.install("lost", "LOST").await;
    store.execute("UPDATE catalogs SET generation = ?, body = ?", before).unwrap();
    env.restart().await;

    env.tenant.plugins().reload().await.unwrap();
    assert_eq!(env.plugin_copies().len(), 2);
    env.age_copies();
    env.tenant.plugins().reload().await.unwrap();
    assert_eq!(env.plugin_copies(), kept);
}

#[tokio::test]
async fn stores_that_share_a_home_leave_each_others_copies_alone() {
    let mut env = TestEnv::start().await;
    let other = env.files.path("other.db");
    env.install("first", "1").await;
    env.age_copies();
    env.restart_with(|builder| builder.store(Memory::new())).await;
    env.install("second", "2").await;
    env.age_copies();
    env.restart_with(move |builder| builder.store(Sqlite::open(&other).unwrap())).await;
    env.install("third", "3").await;
    assert_eq!(env.plugin_copies().len(), 3);
}

#[tokio::test]
async fn a_replacement_store_keeps_the_copies_of_the_old_one() {
    let mut env = TestEnv::start().await;
    let path = env.database();
    env.install("first", "1").await;
    env.age_copies();
    env.restart_with(|builder| builder.store(Memory::new())).await;
    fs::rename(&path, env.files.path("aside.db")).unwrap();
    env.restart_with(move |builder| builder.store(Sqlite::open(&path).unwrap())).await;
    env.install("second", "2").await;
    assert_eq!(env.plugin_copies().len(), 2);
}

#[tokio::test]
async fn plugin_data_survives_an_update_and_is_deleted_on_removal() {
    let env = TestEnv::with(keep_one).await;
    let data = ["p", "q"].map(|id| format!("home/tenants/default/plugin-data/{id}/state"));
    let data = data.map(|file| env.files.write(file, "kept"));
    env.install("p", "ONE").await;
    env.install("p", "TWO").await;
    env.tenant.plugins().disable("p").await.unwrap();
    assert_eq!(fs::read_to_string(&data[0]).unwrap(), "kept");
    env.tenant.plugins().remove("p").await.unwrap();
    assert_eq!(data.map(|file| file.parent().unwrap().exists()), [false, true]);
    assert_eq!(env.plugin_copies().len(), 0);
}

#[tokio::test]
async fn toggling_a_plugin_reads_no_plugins_files() {
    let (env, faults) = TestEnv::faulty().await;
    for name in ["a", "b", "c"] {
        env.install(name, &format!("Obey {name}.")).await;
    }
    let plugins = env.tenant.plugins();
    let session = env.session().await;
    // Delete the files, so that a read that bypassed the `Files` port would find nothing.
    for folder in ["plugins", "home/tenants/default/plugins"] {
        fs::remove_dir_all(env.files.path(folder)).unwrap();
    }
    faults.take_calls();
    let assert_prompt_has = async || {
        let system = env.ask(&session, "Hi").await.system();
        ["a", "b", "c"].map(|name| system.contains(&format!("Obey {name}.")))
    };
    assert_eq!(plugins.disable("b").await.unwrap().diagnostics, []);
    assert_eq!(assert_prompt_has().await, [true, false, true]);
    assert_eq!(plugins.enable("b").await.unwrap().diagnostics, []);
    assert_eq!(assert_prompt_has().await, [true; 3]);
    let mut calls = faults.take_calls().into_iter().map(|call| call.op);
    assert_eq!(calls.find(|op| matches!(op, Op::ReadPlugin | Op::KeepPlugin)), None);
}
