//! Zip files.

use onbook::{
    ChangeKind,
    ErrorCode::{Forbidden, InvalidInput, LimitExceeded, PluginInvalid},
    Progress, Runtime,
};

use super::{Entry, FILE, LINK, MANIFEST, PROGRAM, SKILL, manifest, zip};
use crate::support::{scratch::Scratch, world::World};

fn plugin(text: &str, more: &[Entry]) -> Vec<u8> {
    zip(&[&[(MANIFEST, FILE, manifest(text).as_str())], more].concat())
}

#[tokio::test]
async fn an_archive_reaches_a_live_session_with_its_programs_and_links() {
    let world = World::start().await;
    let session = world.session().await;
    let more = [("run.sh", PROGRAM, "true"), ("a\\b.md", FILE, "B"), ("c.md", LINK, "a/b.md")];
    world.take(world.files.write("p.ZIP", plugin("ZIPPED", &more))).await;
    assert!(world.ask(&session, "Hi").await.system().contains("ZIPPED"));
    assert_eq!(world.copied(), ["a/", "c.md@", MANIFEST, "run.sh*"]);
}

#[tokio::test]
async fn a_single_top_folder_is_looked_into_unless_it_is_a_part_of_the_plugin() {
    let world = World::start().await;
    let text = manifest("INSIDE");
    let cases: [(&[Entry], _); 3] = [
        (&[("p-main/", 0o40_755, ""), ("p-main/kimi.plugin.json", FILE, &text)], MANIFEST),
        (&[("./x/kimi.plugin.json", FILE, &text), ("__MACOSX/x/._k", FILE, "")], MANIFEST),
        (&[(".kimi-plugin/plugin.json", FILE, &text)], ".kimi-plugin/"),
    ];
    for (entries, top) in cases {
        assert_eq!(world.take(world.files.write("p.zip", zip(entries))).await, "INSIDE");
        assert_eq!(world.copied(), [top]);
    }
}

#[tokio::test]
async fn a_plugin_without_a_name_is_named_for_its_archive() {
    let world = World::start().await;
    for (name, top) in [("My Skills (2).zip", "wrapper/"), ("kit.zip", "")] {
        let skill = format!("{top}skills/greet/SKILL.md");
        world.take(world.files.write(name, zip(&[(&skill, FILE, SKILL)]))).await;
    }
    assert_eq!(world.ids().await, ["my-skills-2", "kit"]);
}

#[tokio::test]
async fn a_bad_entry_is_named_and_changes_nothing() {
    let world = World::cramped().await;
    world.install("p", "OLD").await;
    let outside = world.files.path("outside");
    let outside = outside.to_str().unwrap();
    let big = "x".repeat(1_200);
    let many = ["1", "2", "3", "4", "5"].map(|name| (name, FILE, ""));
    let cases: [(&[Entry], _, _); 12] = [
        (&[("../../x", FILE, "")], PluginInvalid, r#""../../x" leads out"#),
        (&[("a\\..\\..\\x", FILE, "")], PluginInvalid, r#"x" leads out"#),
        (&[(outside, FILE, "")], PluginInvalid, r#"outside" leads out"#),
        (&[("C:x", FILE, "")], PluginInvalid, r#""C:x" leads out"#),
        (&[("l", LINK, outside)], PluginInvalid, r#""l" is a link out"#),
        (&[("a/l", LINK, ".."), ("m", LINK, "a/l/..")], PluginInvalid, r#""m" is a link out"#),
        (&[("l", LINK, outside), ("l/x", FILE, "")], PluginInvalid, r#""l" clashes"#),
        (&[("a", FILE, "1"), ("./a", FILE, "2")], PluginInvalid, r#""./a" clashes"#),
        (&[("a", FILE, ""), ("a/b", FILE, "")], PluginInvalid, r#""a/b" clashes"#),
        (
            &[("a", FILE, &big), ("b", FILE, &big)],
            LimitExceeded,
            r#""b" takes it past plugin_bytes"#,
        ),
        (&many, LimitExceeded, r#""5" takes it past plugin_files"#),
        (&[("1/2/3/4/5/6/x", FILE, "")], LimitExceeded, r#"6/x" takes it past plugin_files"#),
    ];
    for (entries, code, words) in cases {
        world.refuses(world.files.write("p.zip", plugin("NEW", entries)), code, words).await;
    }
    assert!(!world.files.path("outside").exists());
}

#[tokio::test]
async fn a_damaged_archive_is_refused_whatever_it_claims() {
    let world = World::cramped().await;
    let whole = plugin("NEW", &[("big", FILE, &"x".repeat(1 << 20))]);
    let header = whole.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap();
    let claiming = |at: usize, value: u32| {
        let mut bytes = whole.clone();
        bytes[header + at..][..4].copy_from_slice(&value.to_le_bytes());
        bytes
    };
    for (bytes, words) in [
        (claiming(24, 10), r#"entry "big" is damaged"#),
        (claiming(20, 1 << 30), r#"entry "big" overlaps"#),
        (claiming(8, 0x0008_0001), r#"entry "big" is encrypted"#),
        (claiming(8, 0x000c_0000), r#"entry "big" is not deflated"#),
        (whole[..whole.len() / 2].to_vec(), "p.zip: it is not a whole zip file"),
        (zip(&[(MANIFEST, FILE, "{")]), "p.zip/kimi.plugin.json is not a valid JSON object"),
    ] {
        world.refuses(world.files.write("p.zip", bytes), PluginInvalid, words).await;
    }
}

#[tokio::test]
async fn the_same_content_changes_nothing_and_a_reload_leaves_an_archive_alone() {
    let world = World::start().await;
    let write = |name, text| world.files.write(name, plugin(text, &[]));
    assert_eq!(world.kind_of(write("p.zip", "ONE")).await, ChangeKind::Catalog);
    assert_eq!(world.kind_of(write("p.zip", "ONE")).await, ChangeKind::None);
    assert_eq!(world.kind_of(write("again.zip", "ONE")).await, ChangeKind::None);
    let newer = write("p.zip", "TWO");
    let reload = world.tenant.plugins().reload().await.unwrap();
    assert_eq!((reload.kind, reload.diagnostics), (ChangeKind::None, vec![]));
    assert_eq!(world.take(newer).await, "TWO");
    assert_eq!(world.copied(), [MANIFEST]);
}

#[tokio::test]
async fn progress_follows_the_steps() {
    let world = World::start().await;
    let mut steps = Vec::new();
    let file = world.files.write("p.zip", plugin("ONE", &[("a", FILE, "12345")]));
    world.tenant.plugins().install_with_progress(file, |step| steps.push(step)).await.unwrap();
    let unpacking = |files, bytes| Progress::Unpacking { files, bytes };
    let all = unpacking(2, manifest("ONE").len() as u64 + 5);
    assert_eq!(steps, [unpacking(0, 0), all, Progress::Reading, Progress::Copying]);
}

#[tokio::test]
async fn an_archive_must_lie_in_the_workspace() {
    let world = World::start().await;
    world.confine("project").await;
    let outside = world.files.write("p.zip", plugin("OUT", &[]));
    let link = world.files.path("project/link.zip");
    std::os::unix::fs::symlink(&outside, &link).unwrap();
    for source in [format!("file://{}", outside.display()).into(), outside, link] {
        world.refuses(source, Forbidden, "outside the workspace").await;
    }
    assert_eq!(world.take(world.files.write("project/p.zip", plugin("IN", &[]))).await, "IN");
}

#[tokio::test]
async fn a_runtime_without_a_home_says_why_it_cannot_keep_an_archive() {
    let files = Scratch::new();
    let runtime = Runtime::builder().start().await.unwrap();
    let plugins = runtime.tenant("default").open().await.unwrap().plugins();
    let error = plugins.install(files.write("p.zip", plugin("ONE", &[]))).await.unwrap_err();
    assert_eq!(error.code(), InvalidInput);
    assert!(error.to_string().contains("give the runtime a home"), "{error}");
}
