//! Every stored catalog is the result of one whole list of changes, and a refused list stores none.
//!
//! A request is checked against one stored catalog at a time, so no request has half a list.

use std::collections::BTreeSet;

use onbook::{ChangeKind, ErrorCode, Report};
use onbook_protocol::{CatalogState, Generation, Plugin};
use tokio::time::Instant;

use crate::{
    process::ProcessId,
    reference::{
        CatalogModel, ListChange, PluginVersions, Reference, Revision, TenantFiles, TenantModel,
    },
    trace::cover,
    world::{PLUGINS, TenantName},
};

/// Stands for a process that stores the tenant's files as it opens the tenant.
const OPENING: u32 = 0;

/// A call that applies a list of changes.
#[derive(Clone, Debug)]
pub struct ChangeCall {
    pub number: u32,
    pub tenant: TenantName,
    pub process: ProcessId,
    pub edits: Vec<ListChange>,
    pub if_generation: Option<Generation>,
    pub time: Instant,
    /// The newest revision when it began.
    pub revision: Revision,
    /// How often the tenant's files had been read by then.
    pub file_reads: usize,
    /// The versions of the plugins' folders when it began, or when its plan did.
    pub oldest_versions: PluginVersions,
    /// Their versions when its plan returned, if it has one.
    pub planned_versions: Option<PluginVersions>,
}

/// A catalog that has taken the place of another.
struct CatalogTransition<'a> {
    tenant: &'a TenantModel,
    before: &'a CatalogModel,
    after: &'a CatalogModel,
    /// The versions that the plugins' folders have now.
    versions: PluginVersions,
}

impl ChangeCall {
    /// The oldest revision that `report` can be about. Generations repeat if the store goes back.
    pub fn revision_of(&self, reference: &Reference, report: &Report) -> Revision {
        let catalogs = reference.tenants[self.tenant].catalogs_since(self.revision);
        let found = catalogs.iter().position(|it| it.id.generation == report.generation);
        ensure!(found.is_some(), "a report has a generation that was stored", "{report:?}");
        self.revision + found.unwrap_or(0)
    }
}

/// Finds the calls that can have made `after`, which `process` has stored as the next revision, and
/// notes in it what they have read.
pub fn explain_catalog(
    tenant: &TenantModel,
    process: ProcessId,
    after: &mut CatalogModel,
    versions: PluginVersions,
) {
    let before = &tenant.catalogs[tenant.newest()];
    let transition = CatalogTransition { tenant, before, after, versions };
    let is_rollback = after.last_rollback != before.last_rollback;
    let mut made_by = Vec::new();
    let mut files_read = BTreeSet::new();
    for call in tenant.observed.change_calls.iter().filter(|call| call.process == process) {
        let read = match is_rollback {
            true => transition.is_rollback_by(call).then(|| before.last_read.files.clone()),
            false => transition.files_read_by(call),
        };
        if let Some(read) = read {
            made_by.push(call.number);
            files_read.extend(read);
        }
    }
    let may_be_opening = !is_rollback && tenant.observed.known_to(process) == 0;
    if may_be_opening && after.contents.plugins == before.contents.plugins {
        let reads = transition.matching_reads(process, 0);
        made_by.extend((!reads.is_empty()).then_some(OPENING));
        files_read.extend(reads);
    }
    let calls = &tenant.observed.change_calls;
    if is_rollback {
        ensure!(
            !made_by.is_empty(),
            "a rollback's catalog equals the kept generation that was asked for",
            "{:?} is from none of {calls:?}",
            after.contents
        );
    } else {
        ensure!(
            !made_by.is_empty(),
            "a catalog has one whole list of changes, and only files that were edited",
            "{:?} became {:?} after {:?}, by none of {calls:?}",
            before.contents,
            after.contents,
            before.last_read
        );
    }
    after.made_by = made_by;
    after.last_read = before.last_read.clone();
    after.last_read.files = files_read;
    for plugin in after.contents.plugins.iter().filter(|_| !is_rollback) {
        if before.contents.version(plugin.index) != Some(plugin.version) {
            after.last_read.plugins[plugin.index] = Some(plugin.version);
        }
    }
}

pub fn files_read(tenant: &mut TenantModel, process: ProcessId, files: TenantFiles) {
    tenant.observed.file_reads.push((process, files));
}

/// A process has opened the tenant, and so has read its files.
pub fn tenant_opened(tenant: &TenantModel) {
    if tenant.catalogs[tenant.newest()].has_rolled_back_files() {
        cover("restart with rolled-back files");
    }
}

pub fn call_began(tenant: &mut TenantModel, call: &ChangeCall) {
    trace!("call {} has {:?} if at {:?}", call.number, call.edits, call.if_generation);
    tenant.observed.change_calls.push(call.clone());
}

/// `versions` are those that the plugins' folders have now.
pub fn call_succeeded(
    tenant: &mut TenantModel,
    call: &ChangeCall,
    report: &Report,
    versions: PluginVersions,
) {
    tenant.observed.change_calls.retain(|it| it.number != call.number);
    let tenant = &*tenant;
    let has_effect = |catalog: &&CatalogModel| match report.kind {
        // If it changed nothing, its effect was there at some point while it ran.
        ChangeKind::None => {
            let transition =
                CatalogTransition { tenant, before: catalog, after: catalog, versions };
            transition.files_read_by(call).is_some()
        }
        _ => catalog.made_by.contains(&call.number),
    };
    let catalogs = tenant.catalogs_since(call.revision);
    let found = catalogs.iter().filter(|it| it.id.generation == report.generation).find(has_effect);
    ensure!(found.is_some(), "a mutation that returns has had its effect", "{call:?}");
    let mut own = catalogs.iter().filter(|it| it.made_by == [call.number]);
    let is_one_generation = own.all(|it| it.id.generation == report.generation);
    ensure!(is_one_generation, "a list commits as one generation", "{call:?}");

    let Some(catalog) = found else { return };
    if call.edits.len() > 1 && report.changes.len() > 1 {
        cover("list changed several things");
    }
    if call.if_generation.is_some() && report.kind != ChangeKind::None {
        cover(if call.planned_versions.is_some() { "plan applied" } else { "condition held" });
    }
    match call.edits[..] {
        [.., ListChange::Reload] => {
            if catalog.has_rolled_back_files() {
                cover("reload with rolled-back files");
            }
            let last_read = &catalog.last_read.plugins;
            if catalog.contents.plugins.iter().any(|it| last_read[it.index] > Some(it.version)) {
                cover("reload with a rolled-back plugin");
            }
        }
        [ListChange::Rollback { generation: None, .. }] => {
            cover("rollback to the generation before")
        }
        [ListChange::Rollback { generation: Some(generation), .. }]
            if generation + 2 < report.generation =>
        {
            cover("rollback by several generations");
        }
        _ => {}
    }
}

/// After any error but a refusal, the list may still be stored.
pub fn call_failed(
    tenant: &mut TenantModel,
    call: &ChangeCall,
    code: ErrorCode,
    versions: PluginVersions,
) {
    if !check_refusal(tenant, call, code, versions) {
        return;
    }
    tenant.observed.change_calls.retain(|it| it.number != call.number);
    for catalog in tenant.catalogs.iter_mut().filter(|it| it.made_by.contains(&call.number)) {
        catalog.made_by.retain(|number| *number != call.number);
        ensure!(!catalog.made_by.is_empty(), "a refused list changes nothing", "{call:?}");
    }
    match code {
        ErrorCode::Conflict if call.planned_versions.is_some() => cover("outdated plan refused"),
        ErrorCode::Conflict => cover("condition failed"),
        ErrorCode::GenerationNotFound => {
            let newest = tenant.catalogs[call.revision].id.generation;
            if matches!(call.edits[..], [ListChange::Rollback { generation: Some(it), .. }] if it < newest)
            {
                cover("rollback to a generation that is no longer kept");
            }
        }
        _ if call.edits.len() > 1 => cover("list with a broken change"),
        _ => {}
    }
}

/// Returns whether `code` refuses the list itself. If so, some catalog must have given cause for that.
pub fn check_refusal(
    tenant: &TenantModel,
    call: &ChangeCall,
    code: ErrorCode,
    versions: PluginVersions,
) -> bool {
    let mut catalogs = tenant.catalogs_since(call.revision).iter();
    let is_true = match code {
        ErrorCode::PluginNotFound | ErrorCode::PluginInvalid => {
            catalogs.any(|it| it.contents.plugins_after(&call.edits, |_| 0).err() == Some(code))
        }
        ErrorCode::GenerationNotFound => match call.edits[..] {
            [ListChange::Rollback { generation, .. }] => {
                let wanted = rollback_targets(tenant, call, generation);
                wanted.is_empty()
                    || catalogs.any(|it| {
                        let is_kept = |wanted: &Generation| tenant.kept(it, *wanted).is_some();
                        it.id.generation == 0 || !wanted.iter().all(is_kept)
                    })
            }
            _ => false,
        },
        ErrorCode::Conflict => {
            // A reload leaves out a plugin that cannot be read, so its plan can differ by chance.
            let may_differ = versions != call.oldest_versions
                || call.edits.contains(&ListChange::Reload)
                || catalogs.len() > 1;
            (call.planned_versions.is_some() && may_differ)
                || catalogs.any(|it| call.if_generation.is_some_and(|at| at != it.id.generation))
        }
        _ => return false,
    };
    ensure!(is_true, "an error names its true cause", "{code} for {call:?}");
    true
}

impl CatalogTransition<'_> {
    /// If the list of `call` explains this, the versions of the tenant's files that may now be the
    /// last that were read.
    fn files_read_by(&self, call: &ChangeCall) -> Option<BTreeSet<TenantFiles>> {
        let (before, after) = (&self.before.contents, &self.after.contents);
        if !self.meets_condition(call) || matches!(call.edits[..], [ListChange::Rollback { .. }]) {
            return None;
        }
        let newest = call.planned_versions.unwrap_or(self.versions);
        let read: [u32; PLUGINS] = std::array::from_fn(|index| {
            after.version(index).unwrap_or(0).clamp(call.oldest_versions[index], newest[index])
        });
        let mut plugins = before.plugins_after(&call.edits, |index| read[index]).ok()?;
        if !call.edits.contains(&ListChange::Reload) {
            let is_explained = plugins == after.plugins && before.files == after.files;
            return is_explained.then(|| self.before.last_read.files.clone());
        }
        // A plugin whose folder cannot be read stays as it is.
        for plugin in &mut plugins {
            let version = Some(read[plugin.index]);
            if after.version(plugin.index) == version
                && self.before.last_read.plugins[plugin.index] != version
            {
                plugin.version = read[plugin.index];
            }
        }
        let reads = self.matching_reads(call.process, call.file_reads);
        (plugins == after.plugins && !reads.is_empty()).then_some(reads)
    }

    fn is_rollback_by(&self, call: &ChangeCall) -> bool {
        let [ListChange::Rollback { generation, force }] = call.edits[..] else { return false };
        let is_forced = self.after.last_forced_rollback != self.before.last_forced_rollback;
        let is_restored = |wanted| {
            let kept = self.tenant.kept(self.before, wanted);
            kept.is_some_and(|kept| has_same_files(&kept.state, &self.after.state))
        };
        self.meets_condition(call)
            && force == is_forced
            && rollback_targets(self.tenant, call, generation).into_iter().any(is_restored)
    }

    fn meets_condition(&self, call: &ChangeCall) -> bool {
        call.if_generation.is_none_or(|expected| expected == self.before.id.generation)
    }

    /// The reads of the tenant's files by `process`, from the `first` on, that explain the new files.
    fn matching_reads(&self, process: ProcessId, first: usize) -> BTreeSet<TenantFiles> {
        let CatalogModel { last_read, contents, .. } = self.before;
        let reads = self.tenant.observed.file_reads[first..].iter();
        let own = reads.filter(|(reader, _)| *reader == process).map(|(_, files)| *files);
        own.filter(|read| last_read.explains(*read, contents.files, self.after.contents.files))
            .collect()
    }
}

/// Without a `generation`, a rollback goes to the one before any that was the newest during its call.
fn rollback_targets(
    tenant: &TenantModel,
    call: &ChangeCall,
    generation: Option<Generation>,
) -> Vec<Generation> {
    let catalogs = tenant.catalogs_since(call.revision).iter();
    catalogs.filter_map(|it| generation.or(it.id.generation.checked_sub(1))).collect()
}

/// Whether two catalogs have the same plugins and tenant files, byte for byte and with the same copies.
fn has_same_files(one: &CatalogState, other: &CatalogState) -> bool {
    let without_past = |it: &Plugin| Plugin { enabled_at: 0, last_read: None, ..it.clone() };
    one.tenant == other.tenant
        && one.plugins.iter().map(without_past).eq(other.plugins.iter().map(without_past))
}
