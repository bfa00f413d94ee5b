//! Zip files.

use onbook::{
    ChangeKind,
    ErrorCode::{Forbidden, InvalidInput, LimitExceeded, PluginInvalid},
    Progress, Runtime,
};

use super::{Entry, FILE, LINK, MANIFEST, PROGRAM, SKILL, manifest, zip};
use crate::support::{
    env::{TestEnv, keep_one},
    scratch::ScratchDir,
};

fn plugin(text: &str, more: &[Entry]) -> Vec<u8> {
    zip(&[&[(MANIFEST, FILE, manifest(text).as_str())], more].concat())
}

#[tokio::test]
async fn an_archive_installs_with_its_executables_and_symlinks() {
    let env = TestEnv::start().await;
    let session = env.session().await;
    let more = [("run.sh", PROGRAM, "true"), ("a\\b.md", FILE, "B"), ("c.md", LINK, "a/b.md")];
    env.install_instructions(env.files.write("p.ZIP", plugin("ZIPPED", &more))).await;
    assert!(env.ask(&session, "Hi").await.system().contains("ZIPPED"));
    assert_eq!(env.copied_files(), ["a/", "c.md@", MANIFEST, "run.sh*"]);
}

#[tokio::test]
async fn a_single_top_folder_is_stripped_unless_it_is_part_of_the_plugin() {
    let env = TestEnv::with(keep_one).await;
    let text = manifest("INSIDE");
    let cases: [(&[Entry], _); 3] = [
        (&[("p-main/", 0o40_755, ""), ("p-main/kimi.plugin.json", FILE, &text)], MANIFEST),
        (&[("./x/kimi.plugin.json", FILE, &text), ("__MACOSX/x/._k", FILE, "")], MANIFEST),
        (&[(".kimi-plugin/plugin.json", FILE, &text)], ".kimi-plugin/"),
    ];
    for (entries, top) in cases {
        assert_eq!(
            env.install_instructions(env.files.write("p.zip", zip(entries))).await,
            "INSIDE"
        );
        assert_eq!(env.copied_files(), [top]);
    }
}

#[tokio::test]
async fn a_plugin_without_a_name_is_named_for_its_archive() {
    let env = TestEnv::start().await;
    for (name, top) in [("My Skills (2).zip", "wrapper/"), ("kit.zip", "")] {
        let skill = format!("{top}skills/greet/SKILL.md");
        env.install_instructions(env.files.write(name, zip(&[(&skill, FILE, SKILL)]))).await;
    }
    assert_eq!(env.plugin_ids().await, ["my-skills-2", "kit"]);
}

#[tokio::test]
async fn a_bad_entry_is_reported_and_changes_nothing() {
    let env = TestEnv::with_small_limits().await;
    env.install("p", "OLD").await;
    let outside = env.files.path("outside");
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
        env.assert_install_fails(env.files.write("p.zip", plugin("NEW", entries)), code, words)
            .await;
    }
    assert!(!env.files.path("outside").exists());
}

#[tokio::test]
async fn a_corrupt_archive_is_refused() {
    let env = TestEnv::with_small_limits().await;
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
        env.assert_install_fails(env.files.write("p.zip", bytes), PluginInvalid, words).await;
    }
}

#[tokio::test]
async fn identical_content_is_a_no_op_and_reload_skips_archives() {
    let env = TestEnv::with(keep_one).await;
    let write = |name, text| env.files.write(name, plugin(text, &[]));
    assert_eq!(env.install_kind(write("p.zip", "ONE")).await, ChangeKind::Catalog);
    assert_eq!(env.install_kind(write("p.zip", "ONE")).await, ChangeKind::None);
    // Only its source changes, which an update would read.
    assert_eq!(env.install_kind(write("again.zip", "ONE")).await, ChangeKind::Catalog);
    let newer = write("again.zip", "TWO");
    let reload = env.tenant.plugins().reload().await.unwrap();
    assert_eq!((reload.kind, reload.diagnostics), (ChangeKind::None, vec![]));
    assert_eq!(env.install_instructions(newer).await, "TWO");
    assert_eq!(env.copied_files(), [MANIFEST]);
}

#[tokio::test]
async fn progress_is_reported_for_each_step() {
    let env = TestEnv::start().await;
    let mut steps = Vec::new();
    let file = env.files.write("p.zip", plugin("ONE", &[("a", FILE, "12345")]));
    env.tenant.plugins().install_with_progress(file, |step| steps.push(step)).await.unwrap();
    let unpacking = |files, bytes| Progress::Unpacking { files, bytes };
    let all = unpacking(2, manifest("ONE").len() as u64 + 5);
    assert_eq!(steps, [unpacking(0, 0), all, Progress::Reading, Progress::Copying]);
}

#[tokio::test]
async fn an_archive_must_be_inside_the_workspace() {
    let env = TestEnv::start().await;
    env.set_workspace("project").await;
    let outside = env.files.write("p.zip", plugin("OUT", &[]));
    let link = env.files.path("project/link.zip");
    std::os::unix::fs::symlink(&outside, &link).unwrap();
    for source in [format!("file://{}", outside.display()).into(), outside, link] {
        env.assert_install_fails(source, Forbidden, "outside the workspace").await;
    }
    assert_eq!(
        env.install_instructions(env.files.write("project/p.zip", plugin("IN", &[]))).await,
        "IN"
    );
}

#[tokio::test]
async fn installing_an_archive_needs_a_home() {
    let files = ScratchDir::new();
    let runtime = Runtime::builder().start().await.unwrap();
    let plugins = runtime.tenant("default").open().await.unwrap().plugins();
    let error = plugins.install(files.write("p.zip", plugin("ONE", &[]))).await.unwrap_err();
    assert_eq!(error.code(), InvalidInput);
    assert!(error.to_string().contains("give the runtime a home"), "{error}");
}
