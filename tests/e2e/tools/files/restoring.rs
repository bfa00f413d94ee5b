//! What a revert does to the files that `write` and `edit` changed.

use std::fs;

use onbook::{MessageId, Origin, Reverted};

use super::Fixture;

impl Fixture {
    /// The id of a turn's prompt, counting from 0. Each tool call has its own turn.
    pub(super) async fn prompt_id(&self, turn: usize) -> MessageId {
        let messages = self.session.transcript().await.unwrap();
        messages.iter().filter(|message| message.origin == Origin::User).nth(turn).unwrap().id
    }

    pub(super) async fn revert(&self, turn: usize) -> [Vec<String>; 2] {
        self.names(self.session.revert(self.prompt_id(turn).await).await.unwrap())
    }

    async fn clear(&self) -> [Vec<String>; 2] {
        self.names(self.session.clear_revert().await.unwrap())
    }

    /// The restored files and the conflicting files, relative to the project.
    fn names(&self, reverted: Reverted) -> [Vec<String>; 2] {
        [reverted.restored, reverted.conflicts].map(|paths| {
            let inside = paths.iter().map(|path| path.strip_prefix(self.path("")).unwrap());
            inside.map(|path| path.display().to_string()).collect()
        })
    }

    async fn restart(&mut self) {
        self.env.restart().await;
        self.session = self.env.reopen(&self.session).await;
    }
}

#[tokio::test]
async fn a_revert_restores_identical_bytes_and_clearing_puts_the_changes_back() {
    for restarts in [false, true] {
        let mut fixture = Fixture::new().await;
        fixture.put("binary", b"\0\xff\x01\0\0");
        fixture.put(
            "run",
            b"caf\xe9\r\none\n".repeat(2000).into_iter().chain(*b"end").collect::<Vec<_>>(),
        );
        fixture.chmod("run", 0o755);
        fixture.link("link", "run");
        fs::create_dir(fixture.path("empty")).unwrap();
        let before = fixture.snapshot();
        fixture.write("binary", "text").await;
        fixture.edit("link", "end", "middle").await;
        fixture.edit("run", "middle", "last").await;
        fixture.write("empty/new/deep/b", "b").await;
        fixture.write("empty/new/a", "a").await;
        fixture.edit("empty/new/deep/b", "b", "B").await;
        let after = fixture.snapshot();

        let report = [vec!["binary", "empty/new/a", "empty/new/deep/b", "run"], vec![]];
        if restarts {
            fixture.restart().await;
        }
        assert_eq!(fixture.revert(0).await, report);
        assert!(fixture.snapshot() == before);
        if restarts {
            fixture.restart().await;
        }
        assert_eq!(fixture.clear().await, report);
        assert!(fixture.snapshot() == after);
        assert_eq!(fixture.revert(0).await, report);
        fixture.session.commit_revert().await.unwrap();
        assert!(fixture.snapshot() == before);
    }
}

#[tokio::test]
async fn an_externally_changed_file_is_left_alone_and_reported() {
    let fixture = Fixture::new().await;
    for path in ["after", "between", "deleted", "linked", "new/ours"] {
        fixture.write(path, "ours").await;
    }
    fixture.put("between", "ours and theirs");
    fixture.edit("between", "ours", "OURS").await;
    fixture.put("after", "theirs");
    fixture.put("new/theirs", "ours");
    fs::remove_file(fixture.path("deleted")).unwrap();
    fs::remove_file(fixture.path("linked")).unwrap();
    fixture.link("linked", "new/theirs");
    let mut expected = fixture.snapshot();
    expected.retain(|file| !file.0.ends_with("new/ours"));
    assert_eq!(fixture.revert(0).await, [vec!["new/ours"], vec!["after", "between", "linked"]]);
    assert_eq!(fixture.snapshot(), expected);
}

#[tokio::test]
async fn clearing_a_revert_skips_files_changed_while_it_was_staged() {
    let fixture = Fixture::new().await;
    fixture.write("a", "ours").await;
    fixture.write("b", "ours").await;
    fixture.revert(0).await;
    fixture.put("a", "theirs");
    assert_eq!(fixture.clear().await, [["b"], ["a"]]);
    assert_eq!([fixture.bytes("a"), fixture.bytes("b")], [&b"theirs"[..], b"ours"]);
}

#[tokio::test]
async fn reverting_only_the_history_leaves_files() {
    let fixture = Fixture::new().await;
    fixture.write("a", "ours").await;
    fixture.session.revert_history(fixture.prompt_id(0).await).await.unwrap();
    assert_eq!(fixture.bytes("a"), b"ours");
    fixture.session.commit_revert().await.unwrap();
    assert_eq!(fixture.bytes("a"), b"ours");
}

#[tokio::test]
async fn staging_again_moves_the_files_with_the_boundary() {
    let fixture = Fixture::new().await;
    let mut states = vec![fixture.snapshot()];
    for (path, content) in [("d/a", "1"), ("d/a", "2"), ("d/e/b", "3"), ("d/a", "1")] {
        fixture.write(path, content).await;
        states.push(fixture.snapshot());
    }
    for turn in [3, 0, 2, 2, 1] {
        assert_eq!(fixture.revert(turn).await[1], [""; 0]);
        assert_eq!(fixture.snapshot(), states[turn], "at turn {turn}");
    }
    fixture.clear().await;
    assert_eq!(fixture.snapshot(), states[4]);
}

#[tokio::test]
async fn a_revert_can_cross_an_earlier_revert() {
    let fixture = Fixture::new().await;
    fixture.put("a", "0");
    fixture.write("a", "1").await;
    fixture.write("a", "2").await;
    fixture.revert(1).await;
    fixture.write("a", "3").await;
    assert_eq!(fixture.revert(0).await, [vec!["a"], vec![]]);
    assert_eq!(fixture.bytes("a"), b"0");
}
