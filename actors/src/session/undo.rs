//! Works out what a revert does to the files that tools changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use onbook_protocol::{
    Blob, Entry, Error, ErrorCode, FileChange, MessageId, Record, Result, Reverted, Seq,
};

use crate::scope::Scope;

/// The changes that put files back as they were just after record `at`, and the files that cannot be.
pub async fn plan(scope: &Scope, at: MessageId) -> Result<(Vec<FileChange>, Reverted)> {
    let last_change = scope.journal.read(|state| state.last_change);
    let (mut undos, mut reverted) = (Vec::new(), Reverted::default());
    if last_change < at.seq() {
        return Ok((undos, reverted));
    }
    scope.check_confinement().await?;
    let log = scope.realm.archive.log_after(&scope.journal.id, at.seq()).await?;
    let mut by_file = BTreeMap::<&Path, (Seq, Vec<_>)>::new();
    for (order, change) in standing(&log, at) {
        by_file.entry(&change.path).or_insert((order, Vec::new())).1.push(change);
    }
    let mut files = Vec::from_iter(by_file.into_values());
    // Last first, so that a new folder is empty when the file that it was made for goes.
    files.sort_by_key(|(order, _)| std::cmp::Reverse(*order));

    for (_, changes) in files {
        let first = changes[0];
        let files = &scope.realm.host.files;
        match in_any_root(scope, async |root| files.read_blob(root, &first.path).await).await {
            Ok(now) if now == first.before => {}
            Ok(now) if is_our_work(&now, &changes) => {
                undos.push(FileChange { before: now, ..first.reversed() });
            }
            _ => reverted.conflicts.push(first.path.clone()),
        }
    }
    Ok((undos, reverted))
}

/// Makes the changes whose files are as expected.
pub async fn apply(
    scope: &Scope,
    changes: impl Iterator<Item = FileChange>,
    report: &mut Reverted,
) {
    let files = &scope.realm.host.files;
    for change in changes {
        match in_any_root(scope, async |root| files.apply_change(root, &change).await).await {
            Ok(true) => report.restored.push(change.path),
            Ok(false) | Err(_) => report.conflicts.push(change.path),
        }
    }
    report.restored.sort();
    report.conflicts.sort();
}

/// Does work on a file from the first of the session's folders that holds it.
async fn in_any_root<T>(scope: &Scope, work: impl AsyncFn(&Path) -> Result<T>) -> Result<T> {
    let mut done = Err(Error::invalid("the session has no folder"));
    for root in scope.roots() {
        done = scope.realm.file_io(work(&root)).await;
        if !done.as_ref().is_err_and(|error| error.code() == ErrorCode::Forbidden) {
            break;
        }
    }
    done
}

/// The changes in the records after `at`, but for those that a committed revert has undone.
fn standing(log: &[Entry], at: MessageId) -> Vec<(Seq, &FileChange)> {
    let (mut changes, mut staged) = (Vec::<(Seq, &FileChange)>::new(), None);
    for (seq, entry) in (at.seq() + 1..).zip(log) {
        match &entry.data {
            Record::FileChanged(change) => changes.push((seq, change)),
            Record::RevertStaged(revert) => staged = Some(revert),
            Record::RevertCommitted => {
                let Some(revert) = staged.take() else { continue };
                let restored: BTreeMap<_, _> =
                    revert.files.iter().map(|it| (&it.path, &it.after)).collect();
                // Each file went back to what one of its changes had found.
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

/// Whether our changes alone led to what the file holds now. One that does not fit is passed
/// over: a crash came before it was made.
fn is_our_work(now: &Option<Blob>, changes: &[&FileChange]) -> bool {
    let earliest = changes.iter().rev().fold(now, |content, change| {
        if change.after == *content { &change.before } else { content }
    });
    changes.first().is_some_and(|first| first.before == *earliest)
}
