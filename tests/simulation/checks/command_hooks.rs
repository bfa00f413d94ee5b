//! The hooks of enabled plugins see every user message and every call, and no other hooks run.

use std::collections::BTreeSet;

use onbook::SessionId;
use onbook_actors::ports::HookInvocation;

use super::isolation;
use crate::{
    process::ProcessId,
    reference::{Reference, Revision},
};

/// A user's message or a call, which hooks may refuse.
pub struct HookSubject {
    /// The revision that was acknowledged when it was made, and the one that its process knew.
    pub acknowledged: Revision,
    known: Revision,
    /// For a call, the revision that was acknowledged when its turn last went on.
    resumed_at: Revision,
    /// The plugins whose hooks were run on it, and those whose hooks refused it or gave no answer.
    seen_by: BTreeSet<String>,
    refused_by: BTreeSet<String>,
}

/// The message or call with this `number` is about to be given to `process`.
pub fn expect_hooks(reference: &mut Reference, id: &SessionId, process: ProcessId, number: u32) {
    let observed = &reference.tenant_of(id).observed;
    let subject = HookSubject {
        acknowledged: observed.acknowledged,
        known: observed.known_to(process),
        resumed_at: 0,
        seen_by: BTreeSet::new(),
        refused_by: BTreeSet::new(),
    };
    reference.observed.hook_subjects.insert(number, subject);
}

/// The calls that have not started must pass the hooks and profiles of now, however old they are.
pub fn turn_resumed(reference: &mut Reference, id: &SessionId) {
    let acknowledged = reference.tenant_of(id).observed.acknowledged;
    let calls = reference.sessions[id].turns.open_calls.values().filter(|call| !call.has_started);
    for number in Vec::from_iter(calls.filter_map(|call| call.number)) {
        let subject = hook_subject(reference, number);
        subject.acknowledged = acknowledged;
        subject.resumed_at = acknowledged;
    }
}

/// A prompt with a key is about to be given to `process`, which may know less than the first did.
pub fn prompt_repeated(reference: &mut Reference, id: &SessionId, process: ProcessId, number: u32) {
    let known = reference.tenant_of(id).observed.known_to(process);
    let subject = hook_subject(reference, number);
    subject.known = subject.known.min(known);
}

pub fn hook_started(
    reference: &mut Reference,
    HookInvocation { plugin, hook, caller, access, .. }: HookInvocation<'_>,
    process: ProcessId,
    subject: Option<u32>,
) {
    let id = caller.session();
    trace!("{id} {} runs the {} hook {}", caller.agent(), hook.name, hook.command);
    let name = reference.sessions[id].tenant;
    isolation::check_caller(reference, caller);
    isolation::check_text(name, "a hook", &hook.command);
    ensure!(*access.tenant == name, "tenants are isolated", "{id} has {}'s access", access.tenant);

    let tenant = reference.tenant_of(id);
    let catalogs = tenant.catalogs_since(tenant.observed.known_to(process));
    let is_on = catalogs.iter().any(|catalog| catalog.hooks().contains_key(plugin.id.as_str()));
    ensure!(is_on, "a hook that is switched off does not run", "{id}: {}", hook.command);
    if let Some(number) = subject {
        let subject = hook_subject(reference, number);
        subject.seen_by.insert(plugin.id.to_string());
        subject.refused_by.insert(plugin.id.to_string());
    }
}

pub fn hook_answered(
    reference: &mut Reference,
    invocation: HookInvocation<'_>,
    number: u32,
    refuses: bool,
) {
    if refuses {
        trace!("the hook {} refuses {number}", invocation.hook.command);
    } else {
        hook_subject(reference, number).refused_by.remove(invocation.plugin.id.as_str());
    }
}

/// The message with this `number` has been stored, or the call has started. A plugin that was
/// switched off at any time since then has no say. The process knew the revision `known` when it decided.
pub fn check_passed_hooks(reference: &Reference, id: &SessionId, known: Revision, number: u32) {
    let subject = &reference.observed.hook_subjects[&number];
    let tenant = reference.tenant_of(id);
    // A process that has taken a turn over may know less than the one that was given its prompt.
    let known = subject.known.min(known);
    let catalogs = tenant.catalogs_since(known.max(subject.resumed_at));
    for plugin in catalogs[0].hooks().keys() {
        if catalogs.iter().all(|catalog| catalog.hooks().contains_key(plugin)) {
            let was_seen = subject.seen_by.contains(plugin);
            let was_refused = subject.refused_by.contains(plugin);
            ensure!(was_seen, "hooks see every message and call", "{id}: {plugin} missed {number}");
            ensure!(
                !was_refused,
                "a hook that refuses or fails lets nothing pass",
                "{id}: {plugin} refused {number}"
            );
        }
    }
}

/// A prompt has been stored in a commit that passed the generation check. So even hooks that
/// another process has just added must have seen it.
pub fn check_newest_hooks_ran(reference: &Reference, id: &SessionId, number: u32) {
    let seen_by = &reference.observed.hook_subjects[&number].seen_by;
    let tenant = reference.tenant_of(id);
    for plugin in tenant.catalogs[tenant.newest()].hooks().keys() {
        let was_seen = seen_by.contains(plugin);
        ensure!(was_seen, "the newest hooks see a prompt", "{id}: {plugin} missed {number}");
    }
}

fn hook_subject(reference: &mut Reference, number: u32) -> &mut HookSubject {
    reference.observed.hook_subjects.get_mut(&number).expect("`expect_hooks` was called")
}
