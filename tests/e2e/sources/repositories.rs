//! Git repositories on this machine.

use std::{fs, os::unix::fs::symlink};

use onbook::{
    ChangeKind,
    ErrorCode::{FileUnavailable, Forbidden, LimitExceeded, PluginInvalid},
};

use super::{FILE, LINK, MANIFEST, PROGRAM, Repo, SKILL, manifest};
use crate::support::env::{TestEnv, keep_one};

#[tokio::test]
async fn a_source_picks_a_ref_and_a_subfolder() {
    let env = TestEnv::with(keep_one).await;
    let repo = Repo::standard(&env.files, "repo");
    repo.git("tag -a -m first v1 feature/x");
    for (source, text) in [
        (repo.url(""), "MAIN"),
        (repo.url("#feature/x"), "FEATURE"),
        (repo.url("#:sub/folder"), "SUB"),
        (repo.url("#v1:./sub/folder/"), "FEATURE"),
        (format!("{}#main", repo.0.display()), "MAIN"),
        (repo.url(&format!("#{}", repo.git("rev-parse main~"))), "FEATURE"),
    ] {
        assert_eq!(env.install_instructions(&source).await, text, "{source}");
    }
    assert_eq!(env.install_kind(repo.url("#feature/x")).await, ChangeKind::Catalog);
    assert_eq!(env.install_kind(repo.url("#feature/x")).await, ChangeKind::None);
    assert_eq!(env.copied_files(), [MANIFEST, "sub/"]);
}

#[tokio::test]
async fn an_update_from_a_local_repository_takes_only_what_is_committed() {
    let env = TestEnv::start().await;
    let repo = Repo::standard(&env.files, "repo");
    env.install_instructions(repo.url("")).await;
    repo.commit(&[(MANIFEST, FILE, &manifest("COMMITTED"))]);
    env.files.write("repo/kimi.plugin.json", manifest("DRAFT"));
    let report = env.tenant.plugins().update("p").await.unwrap();
    assert_eq!(report.changes[0].commit, Some(repo.git("rev-parse main")));
    assert_eq!(env.tenant.plugins().instructions().await.unwrap()[0].1, "COMMITTED");
}

#[tokio::test]
async fn an_invalid_source_is_reported_and_never_executed() {
    let env = TestEnv::start().await;
    let repo = Repo::standard(&env.files, "repo");
    let ran = env.files.path("ran");
    let option = format!("--upload-pack=touch${{IFS}}{}", ran.display());
    for (source, code, words) in [
        (repo.url("#nope"), PluginInvalid, "repo#nope: it has no such ref"),
        (repo.url(&format!("#{}", "1".repeat(40))), PluginInvalid, "no such ref"),
        (repo.url(&format!("#{option}")), PluginInvalid, "no such ref"),
        (repo.url("#*"), PluginInvalid, "ref is not usable"),
        (repo.url("#main:nope"), PluginInvalid, r#"no folder "nope""#),
        (repo.url("#main:kimi.plugin.json"), PluginInvalid, "no folder"),
        (repo.url("#main:../x"), PluginInvalid, "`..`"),
        (repo.url("/sub"), FileUnavailable, "does not appear to be a git repository"),
        (format!("{option}#main"), PluginInvalid, "does not exist"),
        (format!("ext::touch {}", ran.display()), PluginInvalid, "does not exist"),
        ("ext://touch".to_owned(), PluginInvalid, "must start with https://"),
        ("ssh://-oProxyCommand=x/y".to_owned(), PluginInvalid, "not usable"),
    ] {
        env.assert_install_fails(source, code, words).await;
    }
    assert!(!ran.exists());
}

#[tokio::test]
async fn checkout_is_verbatim_and_runs_no_repository_hooks_or_filters() {
    let env = TestEnv::start().await;
    let text = manifest("$Id$");
    let ran = env.files.path("ran");
    let script = format!("#!/bin/sh\ntouch {}\n", ran.display());
    let attributes = "* ident filter=own eol=crlf export-ignore\n";
    let entries = [
        (MANIFEST, FILE, text.as_str()),
        (".gitattributes", FILE, attributes),
        ("run.sh", PROGRAM, &script),
        ("in", LINK, "run.sh"),
        ("out", LINK, "../../x"),
    ];
    let repo = Repo::new(&env.files, "repo", &entries);
    repo.git(&format!("update-index --add --cacheinfo 160000,{},vendor", "1".repeat(40)));
    repo.git("commit -m submodule");
    let script = repo.0.join("run.sh");
    for key in ["filter.own.smudge", "core.fsmonitor", "uploadpack.packObjectsHook"] {
        repo.git(&format!("config {key} {}", script.display()));
    }
    for hook in ["post-checkout", "reference-transaction"] {
        env.files.write("repo/.git/hooks/README", "");
        symlink(&script, repo.0.join(".git/hooks").join(hook)).unwrap();
    }

    let report = env.tenant.plugins().install(repo.url("")).await.unwrap();
    assert_eq!(report.diagnostics.iter().map(|it| &it.file).collect::<Vec<_>>(), ["vendor", "out"]);
    assert_eq!(env.install_instructions(repo.url("")).await, "$Id$");
    assert_eq!(env.copied_files(), [".gitattributes", "in@", MANIFEST, "run.sh*"]);
    assert!(!ran.exists());
}

#[tokio::test]
async fn a_plugin_without_a_name_is_named_for_its_repository_or_subfolder() {
    let env = TestEnv::start().await;
    let skills = ["skills/greet/SKILL.md", "extra/skills/greet/SKILL.md"];
    let repo = Repo::new(&env.files, "Team.Kit.git", &skills.map(|name| (name, FILE, SKILL)));
    env.install_instructions(repo.url("/")).await;
    env.install_instructions(repo.url("#main:extra")).await;
    assert_eq!(env.plugin_ids().await, ["team-kit", "extra"]);
}

#[tokio::test]
async fn size_limits_apply_to_the_subfolder_and_the_download() {
    let env = TestEnv::with_small_limits().await;
    let text = manifest("SMALL");
    let big = "x".repeat(2_001);
    let many = ["m/1", "m/2", "m/3", "m/4", "m/5", "m/6"].map(|name| (name, FILE, ""));
    let others = [("ok/kimi.plugin.json", FILE, text.as_str()), ("b/big", FILE, &big)];
    let repo = Repo::new(&env.files, "repo", &[&many[..], &others].concat());
    env.assert_install_fails(repo.url("#:m"), LimitExceeded, r#""6" takes it past plugin_files"#)
        .await;
    env.assert_install_fails(repo.url("#:b"), LimitExceeded, r#""big" takes it past plugin_bytes"#)
        .await;
    assert_eq!(env.install_instructions(repo.url("#:ok")).await, "SMALL");

    let mut random = fastrand::Rng::with_seed(1);
    let noise: String = (0..20_000).map(|_| random.alphanumeric()).collect();
    repo.commit(&[("noise", FILE, &noise)]);
    env.assert_install_fails(repo.url("#:ok"), LimitExceeded, "download is over 8000 bytes").await;
}

#[tokio::test]
async fn a_repository_must_have_all_its_data_in_the_workspace() {
    let env = TestEnv::start().await;
    let outside = Repo::standard(&env.files, "outside");
    let inside = Repo::standard(&env.files, "work/inside");
    outside.git("clone --shared . ../work/shared");
    outside.git("worktree add ../work/tree");
    for folder in ["linked", "near"] {
        fs::create_dir(env.files.path("work").join(folder)).unwrap();
    }
    symlink(outside.0.join(".git"), env.files.path("work/linked/.git")).unwrap();
    symlink(outside.0.join(".git"), env.files.path("work/near.git")).unwrap();
    env.set_workspace("work").await;

    let url = |path| format!("file://{}", env.files.path(path).display());
    for path in ["outside", "missing", "work/shared", "work/tree", "work/linked", "work/near.git"] {
        env.assert_install_fails(url(path), Forbidden, "outside the workspace").await;
    }
    env.assert_install_fails(
        url("work/near"),
        FileUnavailable,
        "not appear to be a git repository",
    )
    .await;
    assert_eq!(env.install_instructions(inside.url("#feature/x")).await, "FEATURE");
}
