//! A session runs one convergence round at a time and none while it replays. It starts one by
//! itself after a change that its process commits, even if that came during the replay.

use onbook::SessionId;
use onbook_actors::ports::CatalogId;
use onbook_protocol::Generation;
use tokio::time::Instant;

use crate::{
    process::ProcessId,
    reference::Reference,
    trace::{cover, fail},
    world::TenantName,
};

/// `process` has learnt that its commit was stored.
pub fn catalog_committed(
    reference: &mut Reference,
    tenant: TenantName,
    process: ProcessId,
    catalog: CatalogId,
) {
    let now = Instant::now();
    reference.tenant(tenant).observed.commit_times.insert((process, catalog.generation), now);
    let revision = reference.tenant(tenant).first_with_id(catalog);
    for session in reference.sessions.values_mut().filter(|session| session.tenant == tenant) {
        if let Some(missed) = session.observed.claims.get_mut(&process) {
            *missed = Some(revision);
        }
        if let Some(loaded) = session.observed.loaded.as_mut().filter(|it| it.process == process) {
            if loaded.is_reading_log {
                cover("change during replay");
            }
            loaded.due_round = Some((revision, now));
        }
    }
}

pub fn round_began(reference: &mut Reference, id: &SessionId, generation: Generation) {
    trace!("{id} begins a round at generation {generation}");
    check_not_replaying(reference, id);
    check_due_rounds(reference);
    let catalogs = &reference.tenant_of(id).catalogs;
    let revision = catalogs.iter().rposition(|it| it.id.generation == generation).unwrap_or(0);
    let observed = &mut reference.session(id).observed;
    ensure!(observed.running_rounds == 0, "a session runs one round at a time", "{id}");
    observed.running_rounds += 1;
    observed.total_rounds += 1;
    if let Some(loaded) = &mut observed.loaded {
        loaded.mark_open();
        loaded.due_round.take_if(|(due, _)| *due <= revision);
    }
}

pub fn round_ended(reference: &mut Reference, id: &SessionId) {
    trace!("{id} ends a round");
    let observed = &mut reference.session(id).observed;
    observed.running_rounds -= 1;
    if let Some((_, since)) = observed.loaded.as_mut().and_then(|it| it.due_round.as_mut()) {
        *since = Instant::now();
    }
}

pub fn refresh_began(reference: &Reference, id: &SessionId) {
    trace!("{id} refreshes an agent");
    check_not_replaying(reference, id);
}

pub fn check_due_rounds(reference: &Reference) {
    for (id, session) in &reference.sessions {
        let Some(loaded) = &session.observed.loaded else { continue };
        let Some((revision, since)) = loaded.due_round else { continue };
        if session.observed.running_rounds > 0 || Instant::now() <= since.max(loaded.open_by) {
            continue;
        }
        let rule = if since <= loaded.open_by {
            "a refresh that was missed during a replay is made afterwards"
        } else {
            "a session in memory catches up by itself"
        };
        fail(rule, format_args!("{id} has begun no round for revision {revision}"));
    }
}

pub fn check_all_rounds_ended(reference: &Reference) {
    for (id, session) in &reference.sessions {
        ensure!(session.observed.running_rounds == 0, "every round ends", "{id}");
    }
}

fn check_not_replaying(reference: &Reference, id: &SessionId) {
    // A session that is not stored yet is still being created, which counts as a replay.
    let is_replaying = reference.sessions.get(id).is_none_or(|session| {
        session.observed.loaded.as_ref().is_some_and(|loaded| loaded.is_reading_log)
    });
    ensure!(!is_replaying, "no agent refreshes while it replays", "{id} has no log in memory yet");
}
