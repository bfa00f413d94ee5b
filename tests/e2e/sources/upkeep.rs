//! The copies and data in a tenant's home.

use std::{
    fs::{self, File},
    time::{Duration, SystemTime},
};

use onbook::{Memory, Sqlite};

use crate::support::{faults::Op, world::World};

impl World {
    fn age_copies(&self) {
        let long_ago = SystemTime::now() - Duration::from_secs(25 * 60 * 60);
        for copy in self.kept() {
            File::open(copy).unwrap().set_modified(long_ago).unwrap();
        }
    }
}

#[tokio::test]
async fn an_old_copy_that_no_catalog_names_is_swept() {
    let mut world = World::start().await;
    world.install("kept", "KEPT").await;
    let kept = world.kept();
    // The store goes back to before an install, as if its commit had never happened.
    let store = rusqlite::Connection::open(world.database()).unwrap();
    let select = |row: &rusqlite::Row| <(u64, String)>::try_from(row);
    let before = store.query_row("SELECT generation, body FROM catalogs", [], select).unwrap();
    world.install("lost", "LOST").await;
    store.execute("UPDATE catalogs SET generation = ?, body = ?", before).unwrap();
    world.restart().await;

    world.tenant.plugins().reload().await.unwrap();
    assert_eq!(world.kept().len(), 2);
    world.age_copies();
    world.tenant.plugins().reload().await.unwrap();
    assert_eq!(world.kept(), kept);
}

#[tokio::test]
async fn stores_that_share_a_home_leave_each_others_copies_alone() {
    let mut world = World::start().await;
    let other = world.files.path("other.db");
    world.install("first", "1").await;
    world.age_copies();
    world.restart_with(|builder| builder.store(Memory::new())).await;
    world.install("second", "2").await;
    world.age_copies();
    world.restart_with(move |builder| builder.store(Sqlite::open(&other).unwrap())).await;
    world.install("third", "3").await;
    assert_eq!(world.kept().len(), 3);
}

#[tokio::test]
async fn a_store_in_the_place_of_one_that_was_moved_aside_leaves_its_copies_alone() {
    let mut world = World::start().await;
    let path = world.database();
    world.install("first", "1").await;
    world.age_copies();
    world.restart_with(|builder| builder.store(Memory::new())).await;
    fs::rename(&path, world.files.path("aside.db")).unwrap();
    world.restart_with(move |builder| builder.store(Sqlite::open(&path).unwrap())).await;
    world.install("second", "2").await;
    assert_eq!(world.kept().len(), 2);
}

#[tokio::test]
async fn a_plugins_data_outlives_an_update_and_goes_when_it_is_removed() {
    let world = World::start().await;
    let data = ["p", "q"].map(|id| format!("home/tenants/default/plugin-data/{id}/state"));
    let data = data.map(|file| world.files.write(file, "kept"));
    world.install("p", "ONE").await;
    world.install("p", "TWO").await;
    world.tenant.plugins().disable("p").await.unwrap();
    assert_eq!(fs::read_to_string(&data[0]).unwrap(), "kept");
    world.tenant.plugins().remove("p").await.unwrap();
    assert_eq!(data.map(|file| file.parent().unwrap().exists()), [false, true]);
    assert_eq!(world.kept().len(), 0);
}

#[tokio::test]
async fn toggling_a_plugin_reads_no_plugins_files() {
    let (world, faults) = World::faulty().await;
    for name in ["a", "b", "c"] {
        world.install(name, &format!("Obey {name}.")).await;
    }
    let plugins = world.tenant.plugins();
    let session = world.session().await;
    // Any reading that went around the port would find nothing.
    for folder in ["plugins", "home/tenants/default/plugins"] {
        fs::remove_dir_all(world.files.path(folder)).unwrap();
    }
    faults.take_calls();
    let told = async || {
        let system = world.ask(&session, "Hi").await.system();
        ["a", "b", "c"].map(|name| system.contains(&format!("Obey {name}.")))
    };
    assert_eq!(plugins.disable("b").await.unwrap().diagnostics, []);
    assert_eq!(told().await, [true, false, true]);
    assert_eq!(plugins.enable("b").await.unwrap().diagnostics, []);
    assert_eq!(told().await, [true; 3]);
    let mut calls = faults.take_calls().into_iter().map(|call| call.op);
    assert_eq!(calls.find(|op| matches!(op, Op::ReadPlugin | Op::KeepPlugin)), None);
}
