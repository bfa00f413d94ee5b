//! The I/O of a revert: finding its message in the log, and restoring the files that tools changed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use onbook_protocol::{
    Blob, Body, Entry, Error, ErrorCode, FileChange, Message, MessageId, Record, Result, Reverted,
    Seq, StagedRevert,
};

use super::{decide::before_staging, log::invalid_record};
use crate::{
    mailbox::{Command, RevertAction, SessionLink, Write},
    ports::Caller,
    state::{SessionState, apply, hidden_history, revert_boundary},
    store::session_damaged,
    tenant::folders,
};

/// Runs at the head of the session's queue, so `state` does not change until it writes. What the
/// files held is stored before they are restored, so a crash loses none of it.
pub async fn run(
    link: &SessionLink,
    caller: Caller,
    state: Result<SessionState>,
    action: RevertAction,
) -> Result<Reverted> {
    let files = SessionFiles { link, caller };
    let mut report = Reverted::default();
    let write = match (state, action) {
        (Err(lease_error), _) => Err(lease_error),
        (Ok(state), RevertAction::Stage { at, restores_files }) => {
            plan_revert(&files, state, at, restores_files, &mut report)
                .await
                .map(Write::StageRevert)
        }
        (Ok(state), RevertAction::Clear) => {
            files.unstage(&state, &mut report).await.map(|()| Write::ClearRevert)
        }
        (Ok(_), RevertAction::Commit) => Ok(Write::CommitRevert),
    };
    let changes =
        if let Ok(Write::StageRevert(staged)) = &write { staged.files.clone() } else { Vec::new() };
    link.ask(|reply| Command::Prepared(write, reply)).await?;
    files.apply(changes, &mut report).await;
    Ok(report)
}

async fn plan_revert(
    files: &SessionFiles<'_>,
    state: SessionState,
    at: MessageId,
    restores_files: bool,
    report: &mut Reverted,
) -> Result<StagedRevert> {
    let store = &files.link.tenant.store;
    let earlier = find_prompt(files.link, &state, at).await?;
    let mut ready = state.clone();
    for record in before_staging(&state) {
        apply(&mut ready, store.entry(record)).map_err(invalid_record)?;
    }
    let visible = &ready.main.transcript;
    let boundary = revert_boundary(
        earlier.as_deref().unwrap_or(&visible[..visible.position(at).unwrap_or(0)]),
        at,
    );
    let mut log = Vec::new();
    if restores_files && state.last_file_change >= boundary.seq() {
        folders::check_confinement(&files.link.tenant, &files.caller).await?;
        log = store.log_after(files.link.id(), boundary.seq()).await?;
    }
    // This is the last step that can fail, so a failure leaves an earlier staged revert whole.
    files.unstage(&state, &mut Reverted::default()).await?;
    Ok(StagedRevert {
        at,
        earlier,
        files: files.plan_undo(&changes_in_force(&log, boundary), report).await,
    })
}

/// Checks that `at` is a user's message. Returns the history before it, if a checkpoint hides that.
async fn find_prompt(
    link: &SessionLink,
    state: &SessionState,
    at: MessageId,
) -> Result<Option<Vec<Message>>> {
    // Only a revert to before a checkpoint reads the whole log. The checkpoint may cover the
    // message even if that is still visible, since a compaction keeps the current request.
    let is_later_checkpoint = |it: &Message| matches!(it.body, Body::Checkpoint(_)) && it.id > at;
    if state.main.transcript.first().is_some_and(is_later_checkpoint) {
        let log = link.tenant.store.whole_log(link.id()).await?;
        if let earlier @ Some(_) = hidden_history(log, at).map_err(session_damaged(link.id()))? {
            return Ok(earlier);
        }
    }
    if state.main.messages().rev().any(|it| it.id == at && matches!(it.body, Body::User(_))) {
        return Ok(None);
    }
    let message = format!("{at} is not a user's message in this session; see the transcript");
    Err(Error::new(ErrorCode::MessageNotFound, message))
}

/// The files in a session's folders.
struct SessionFiles<'a> {
    link: &'a SessionLink,
    caller: Caller,
}

impl SessionFiles<'_> {
    /// Undoes what the staged revert, if there is one, did to files.
    async fn unstage(&self, state: &SessionState, report: &mut Reverted) -> Result<()> {
        if let Some(staged) = state.staged_revert.as_ref().filter(|staged| !staged.files.is_empty())
        {
            folders::check_confinement(&self.link.tenant, &self.caller).await?;
            self.apply(staged.files.iter().rev().map(FileChange::reversed).collect(), report).await;
        }
        Ok(())
    }

    /// The changes that undo `changes`. A file that someone else has changed too is a conflict.
    async fn plan_undo(
        &self,
        changes: &[(Seq, &FileChange)],
        report: &mut Reverted,
    ) -> Vec<FileChange> {
        let mut by_file = BTreeMap::<&Path, (Seq, Vec<_>)>::new();
        for &(seq, change) in changes {
            by_file.entry(&change.path).or_insert((seq, Vec::new())).1.push(change);
        }
        let mut by_file = Vec::from_iter(by_file.into_values());
        // Last first, so that a new folder is empty when the file that it was made for is removed.
        by_file.sort_by_key(|(seq, _)| Reverse(*seq));

        let files = &self.link.tenant.runtime.files;
        let mut undos = Vec::new();
        for (_, changes) in by_file {
            let first = changes[0];
            match self.in_any_root(async |root| files.read_blob(root, &first.path).await).await {
                Ok(now) if now == first.before => {}
                Ok(now) if explains_content(&changes, &now) => {
                    undos.push(FileChange { before: now, ..first.reversed() })
                }
                _ => report.conflicts.push(first.path.clone()),
            }
        }
        undos
    }

    /// Makes the changes whose files are as expected.
    async fn apply(&self, changes: Vec<FileChange>, report: &mut Reverted) {
        let files = &self.link.tenant.runtime.files;
        for change in changes {
            match self.in_any_root(async |root| files.apply_change(root, &change).await).await {
                Ok(true) => report.restored.push(change.path),
                Ok(false) | Err(_) => report.conflicts.push(change.path),
            }
        }
        report.restored.sort();
        report.conflicts.sort();
    }

    /// Works on a file from the first of the session's folders that contains it.
    async fn in_any_root<T>(&self, work: impl AsyncFn(&Path) -> Result<T>) -> Result<T> {
        let mut done = Err(Error::invalid("the session has no folder"));
        for root in self.caller.roots() {
            done = self.link.tenant.file_io(work(root)).await;
            if !done.as_ref().is_err_and(|error| error.code() == ErrorCode::Forbidden) {
                break;
            }
        }
        done
    }
}

/// The changes in the records after `at`, except those that a committed revert has undone.
fn changes_in_force(log: &[Entry], at: MessageId) -> Vec<(Seq, &FileChange)> {
    let mut changes = Vec::<(Seq, &FileChange)>::new();
    let mut staged = None;
    for (seq, entry) in (at.seq() + 1..).zip(log) {
        match &entry.data {
            Record::FileChanged(change) => changes.push((seq, change)),
            Record::RevertStaged(revert) => staged = Some(revert),
            Record::RevertCommitted => {
                let Some(revert) = staged.take() else { continue };
                let restored: BTreeMap<_, _> =
                    revert.files.iter().map(|it| (&it.path, &it.after)).collect();
                // Each file went back to the content that one of its changes started from.
                let mut undone = BTreeSet::new();
                changes.retain(|(seq, change)| {
                    if *seq > revert.at.seq() && restored.get(&change.path) == Some(&&change.before)
                    {
                        undone.insert(&change.path);
                    }
                    !undone.contains(&change.path)
                });
            }
            _ => {}
        }
    }
    changes
}

/// Whether `changes` alone led to what the file holds now. A change that does not fit is skipped,
/// because a crash came before it was made.
fn explains_content(changes: &[&FileChange], now: &Option<Blob>) -> bool {
    let earliest = changes.iter().rev().fold(now, |content, change| {
        if change.after == *content { &change.before } else { content }
    });
    changes.first().is_some_and(|first| first.before == *earliest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{MAIN, entry_of, revert_to, user};

    fn blob(text: &str) -> Option<Blob> {
        Some(Blob::Utf8(text.into()))
    }

    fn change(path: &str, before: &str, after: &str) -> FileChange {
        FileChange { path: path.into(), before: blob(before), after: blob(after), own_folders: 0 }
    }

    #[test]
    fn a_file_that_someone_else_has_changed_is_not_explained() {
        // The stored changes, and what the file holds now.
        let cases = [
            ([("a", "b"), ("b", "c")], "c", true),
            // A crash came before the second change was made.
            ([("a", "b"), ("b", "c")], "b", true),
            ([("a", "b"), ("b", "c")], "edited", false),
            ([("a", "b"), ("edited", "c")], "c", false),
        ];
        for (steps, now, expected) in cases {
            let changes = steps.map(|(before, after)| change("/file", before, after));
            assert_eq!(
                explains_content(&changes.each_ref(), &blob(now)),
                expected,
                "{steps:?} {now}"
            );
        }
    }

    #[test]
    fn only_a_committed_revert_takes_the_changes_that_it_restored_out_of_force() {
        for (end, expected) in
            [(Record::RevertCommitted, &[2, 5][..]), (Record::RevertCleared, &[2, 4, 5])]
        {
            let staged = StagedRevert {
                files: vec![change("/one", "c", "b")],
                ..revert_to(MessageId::at(3))
            };
            let log = [
                Record::FileChanged(change("/one", "a", "b")),
                Record::message(MAIN, user("prompt")),
                Record::FileChanged(change("/one", "b", "c")),
                Record::FileChanged(change("/other", "a", "b")),
                Record::RevertStaged(staged),
                end,
            ]
            .map(entry_of);
            let in_force = changes_in_force(&log, MessageId::at(1));
            assert_eq!(Vec::from_iter(in_force.iter().map(|(seq, _)| *seq)), expected);
        }
    }
}
