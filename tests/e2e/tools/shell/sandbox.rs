//! The shell sandbox. These tests need a kernel that supports it.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, symlink},
        net::{UnixDatagram, UnixListener},
    },
    path::{Path, PathBuf},
};

use onbook::{Sandbox, Session, SessionOptions};

use super::{ProcessMonitor, run};
use crate::support::env::TestEnv;

/// Each of `allowed` must succeed, and each of `refused` fail because it was denied.
async fn check(env: &TestEnv, session: &Session, allowed: &[&str], refused: &[&str]) {
    for command in allowed {
        let end = run(env, session, command).await;
        assert!(!end.is_error, "{command}: {}", end.text);
    }
    for command in refused {
        let end = run(env, session, &format!("export LC_ALL=C; {command}")).await;
        let reasons = ["Permission denied", "Operation not permitted", "cross-device link"];
        let is_denied = reasons.iter().any(|reason| end.text.contains(reason));
        assert!(end.is_error && is_denied, "{command}: {}", end.text);
    }
}

/// Every entry below `path`, with its ctime and its bytes.
fn snapshot(path: &Path) -> Vec<(PathBuf, i64, i64, Option<Vec<u8>>)> {
    let metadata = path.symlink_metadata().unwrap();
    let mut all =
        vec![(path.to_owned(), metadata.ctime(), metadata.ctime_nsec(), fs::read(path).ok())];
    for entry in fs::read_dir(path).into_iter().flatten() {
        all.extend(snapshot(&entry.unwrap().path()));
    }
    all.sort();
    all
}

async fn plan_session(env: &TestEnv) -> Session {
    env.create(env.options().mode("plan")).await
}

#[tokio::test]
async fn in_plan_mode_no_file_can_be_changed_whatever_the_settings() {
    let mut env = TestEnv::start().await;
    let project = env.files.project();
    let sandbox = Sandbox::new().writable(&project).confine_writes(false);
    env.restart_with(move |builder| builder.sandbox(sandbox.clone())).await;
    env.files.write("project/old", "text");
    let before = snapshot(&project);

    let allowed = ["grep text old", "ls -l >/dev/null", "sort old >$TMPDIR/a", "cat <(echo) <<<a"];
    let refused = [
        "echo text >new",
        "echo more >>old",
        "rm old",
        "mv old new",
        "mkdir new",
        "ln -s old new",
        "ln old $TMPDIR/link",
        "ln -s $PWD/old $TMPDIR/link && echo >$TMPDIR/link",
        "chmod 600 old",
        "chown $UID old",
        "touch old",
        "perl -e 'truncate q(old), 0 or die $!'",
        // The ioctl that sets a file's flags.
        "perl -e 'open F, q(old); ioctl F, 0x40086602, $flags = pack q(q), 64 or die $!'",
    ];
    check(&env, &plan_session(&env).await, &allowed, &refused).await;
    assert_eq!(snapshot(&project), before);
}

#[tokio::test]
async fn in_plan_mode_no_server_can_be_reached() {
    let env = TestEnv::start().await;
    let monitor = ProcessMonitor::new().await;
    let _stream = UnixListener::bind(env.files.path("project/stream")).unwrap();
    let _datagram = UnixDatagram::bind(env.files.path("project/datagram")).unwrap();
    let udp = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
    let commands = [
        &monitor.connect_command(),
        &format!("echo >/dev/udp/127.0.0.1/{}", udp.local_addr().unwrap().port()),
        "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(q(stream)) or die $!'",
        "perl -MSocket -e 'socketpair A, B, AF_UNIX, SOCK_DGRAM, 0 \
         and send A, 1, 0, pack_sockaddr_un q(datagram) or die $!'",
    ];
    check(&env, &env.session().await, &commands, &[]).await;
    check(&env, &plan_session(&env).await, &[], &commands).await;
}

#[tokio::test]
async fn in_plan_mode_other_processes_cannot_be_signalled_or_changed() {
    let env = TestEnv::start().await;
    let other =
        tokio::process::Command::new("sleep").arg("600").kill_on_drop(true).spawn().unwrap();
    let commands = ["kill", "renice -n 5 -p", "prlimit --nofile=9 --pid"]
        .map(|command| format!("{command} {}", other.id().unwrap()));
    check(&env, &plan_session(&env).await, &[], &commands.each_ref().map(String::as_str)).await;
}

#[tokio::test]
async fn a_denied_command_gets_the_sandbox_rule_in_its_result() {
    let env = TestEnv::start().await;
    let end = run(&env, &plan_session(&env).await, "echo Permission denied; false").await;
    let rule = "In this mode, commands can write only $TMPDIR and cannot use the network or other \
                sockets.";
    assert_eq!(end.text, format!("Permission denied\n[exit code 1]\n[{rule}]"));
}

#[tokio::test]
async fn writes_stay_in_the_working_directory_unless_configured() {
    let mut env = TestEnv::start().await;
    let cache = env.files.write("cache/file", "").with_file_name("");
    env.files.write("other/file", "");
    symlink("../other", env.files.path("project/link")).unwrap();
    let inside = "mkdir -p a/b && echo >a/f && chmod +x a/f && mv a/f a/b && rm -r a";
    let [cached, other] = ["echo >../cache/new", "echo >../other/new"];
    let refused = [cached, other, "echo >link/file", "rm ../other/file", "mknod null c 1 3"];
    check(&env, &env.session().await, &[inside, "cat ../other/file"], &refused).await;

    env.restart_with(move |builder| builder.sandbox(Sandbox::new().writable(&cache))).await;
    check(&env, &env.session().await, &[inside, cached], &[other]).await;

    env.restart_with(|builder| builder.sandbox(Sandbox::new().confine_writes(false))).await;
    let private = ["cat ../home/onbook.db", "echo >>../home/onbook.db"];
    check(&env, &env.session().await, &[inside, cached, other], &private).await;
}

#[tokio::test]
async fn a_tenant_can_reach_only_its_skills_and_workspace_in_the_home() {
    let env = TestEnv::start().await;
    for file in ["default/skills/a/notes", "default/workspace/notes", "acme/workspace/notes"] {
        env.files.write(format!("home/tenants/{file}"), "");
    }
    let refused = [
        "cat ../home/onbook.db",
        "cat ../home/onbook.db-wal",
        "ln ../home/onbook.db link",
        "ls ../home/tenants",
        "cat ../home/tenants/default/workspace/notes",
        "echo >../home/tenants/default/skills/a/notes",
    ];
    for session in [env.session().await, plan_session(&env).await] {
        check(&env, &session, &["cat ../home/tenants/default/skills/a/notes"], &refused).await;
    }
    let workspace = env.files.path("home/tenants/default/workspace");
    let session = env.create(SessionOptions::new(workspace)).await;
    let refused = ["cat ../../acme/workspace/notes", "echo >../SYSTEM.md"];
    check(&env, &session, &["cp notes new && ls"], &refused).await;
}

#[tokio::test]
async fn private_paths_inside_the_working_directory_stay_private() {
    let mut env = TestEnv::start().await;
    for file in ["notes", "src/lib", "etc/key", "etc/plain", "vault/key"] {
        env.files.write(format!("project/{file}"), "");
    }
    fs::create_dir(env.files.path("project/links")).unwrap();
    symlink("../vault", env.files.path("project/links/vault")).unwrap();
    let private = ["etc/key", "etc/later", "links/vault"].map(|p| env.files.project().join(p));
    env.restart_with(move |builder| private.iter().fold(builder, |b, p| b.private(p))).await;

    let allowed = ["ls . etc", "echo >notes", "echo >etc/plain", "echo >src/new && rm src/lib"];
    let refused = [
        "cat etc/key",
        "echo >etc/key",
        "rm etc/key",
        "echo >etc/later",
        "mv etc src",
        "cat vault/key",
        "rm links/vault",
        "ln -s ../etc/key src/link && cat src/link",
    ];
    check(&env, &env.session().await, &allowed, &refused).await;
}

#[tokio::test]
async fn git_commits_and_in_plan_mode_still_reads() {
    let env = TestEnv::start().await;
    env.files.write("project/file", "text");
    let git = "GIT_CONFIG_GLOBAL=/dev/null git -c user.name=A -c user.email=a@example.com";
    let commit = format!("{git} init -q && {git} add . && {git} commit -qm First && echo >file");
    check(&env, &env.session().await, &[&commit], &[]).await;

    let look = format!("{git} status --short && {git} log --format=%s && {git} diff --name-only");
    assert_eq!(run(&env, &plan_session(&env).await, &look).await.text, " M file\nFirst\nfile\n");
}
