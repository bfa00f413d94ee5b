//! Converts session writes into the arguments of `commit_group`, and its verdicts into results.

use std::collections::BTreeMap;

use onbook_actors::ports::{Batch, Lease, SessionKey, StoreError, StoreResult};
use onbook_protocol::{Hash, Text};
use tokio::sync::oneshot;
use tokio_postgres::types::ToSql;

use super::{rows::int, schema::VERSION};

pub const COMMIT: &str = "SELECT * FROM commit_group($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11,
    $12, $13, $14, $15, $16, $17, $18, $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30,
    $31, $32, $33, $34, $35, $36, $37, $38, $39, $40, $41, $42, $43, $44, $45, $46, $47)";

pub struct GroupJob {
    pub key: SessionKey,
    pub work: SessionWrite,
    /// Where the result goes. Only a create and a claim use the lease in it.
    pub reply: Option<oneshot::Sender<StoreResult<Lease>>>,
}

pub enum SessionWrite {
    Create(Batch),
    Claim,
    Append(Lease, Batch),
    /// Without a lease, this releases whichever one this node holds.
    Release(Option<Lease>),
}

impl GroupJob {
    /// The order in which every node takes its locks.
    pub fn lock_order(&self) -> impl Ord + use<'_> {
        (
            self.key.tenant.as_str(),
            !matches!(self.work, SessionWrite::Create(_)),
            self.key.session.as_str(),
        )
    }

    pub fn batch(&self) -> Option<&Batch> {
        match &self.work {
            SessionWrite::Create(batch) | SessionWrite::Append(_, batch) => Some(batch),
            SessionWrite::Claim | SessionWrite::Release(_) => None,
        }
    }

    pub fn outcome(&self, verdict: i64, epoch: i64) -> StoreResult<Lease> {
        Err(match verdict {
            0.. => {
                return Ok(Lease { slot: verdict.cast_unsigned(), epoch: epoch.cast_unsigned() });
            }
            -1 => StoreError::NotFound,
            -2 => StoreError::Exists,
            -3 => StoreError::Owned,
            -4 => StoreError::Fenced,
            -5 => StoreError::CatalogMoved,
            _ => StoreError::Full(self.batch().and_then(|it| it.max_sessions).unwrap_or(0)),
        })
    }
}

type SqlArgument<'a> = Box<dyn ToSql + Send + Sync + 'a>;

/// One array for each of these, with a value from each row.
macro_rules! columns {
    ($rows:expr, |$row:pat_param| $($value:expr),+) => {
        [$({
            #[allow(unused_variables, reason = "each column reads its own part of the row")]
            let column: Vec<_> = $rows.iter().map(|$row| $value).collect();
            Box::new(column) as SqlArgument<'_>
        }),+]
    };
}

/// The arguments of `commit_group`. `jobs` must be sorted by lock order. A row refers to its job,
/// and a use to its text, by position from 1.
pub fn arguments(node: i64, number: i64, jobs: &[GroupJob]) -> Vec<SqlArgument<'_>> {
    let mut records = Vec::new();
    let mut listings = Vec::new();
    let mut charges = Vec::new();
    let mut due_times = Vec::new();
    let mut closed = Vec::new();
    let mut opened = Vec::new();
    let mut text_users: BTreeMap<(&str, Hash), (&Text, Vec<i32>)> = BTreeMap::new();
    for (at, job) in (1_i32..).zip(jobs) {
        let Some(batch) = job.batch() else { continue };
        let numbered = (batch.after + 1..).zip(&batch.records);
        records.extend(numbered.map(|(seq, body)| (at, int(seq), body.as_bytes())));
        listings.extend(batch.listing.as_ref().map(|listing| (at, listing)));
        charges.extend(batch.charge.as_ref().map(|charge| (at, charge)));
        if let Some(pending) = &batch.pending {
            due_times.push((at, pending.due_ms));
            closed.extend(pending.closed.iter().map(|key| (at, key)));
            opened.extend(pending.opened.iter().map(|(key, body)| (at, key, &pending.user, body)));
        }
        for text in &batch.texts {
            let name = (job.key.tenant.as_str(), text.hash());
            text_users.entry(name).or_insert((text, Vec::new())).1.push(at);
        }
    }
    let uses = (1_i32..).zip(text_users.values());
    let uses: Vec<_> =
        uses.flat_map(|(text, (_, jobs))| jobs.iter().map(move |job| (*job, text))).collect();

    let mut all: Vec<SqlArgument> = vec![Box::new(VERSION), Box::new(node), Box::new(number)];
    all.extend(columns!(
        jobs,
        |job| kind(job),
        job.key.tenant.as_str(),
        job.key.session.as_str(),
        lease(job).map(|lease| int(lease.slot)),
        lease(job).map(|lease| int(lease.epoch)),
        job.batch().map(|batch| int(batch.after)),
        job.batch().map(|batch| int(batch.after + batch.records.len() as u64)),
        job.batch().and_then(|batch| batch.snapshot).map(int),
        job.batch().and_then(|batch| batch.catalog).map(|id| int(id.generation)),
        job.batch().and_then(|batch| batch.catalog).map(|id| id.hash),
        job.batch().and_then(|batch| batch.max_sessions).map(int)
    ));
    all.extend(columns!(records, |&(job, seq, body)| job, seq, body));
    all.extend(columns!(
        listings,
        |&(job, listing)| job,
        listing.updated_ms,
        listing.user.as_deref().map(str::as_bytes),
        listing.cwd.as_os_str().as_encoded_bytes(),
        listing.title.as_bytes(),
        listing.body.as_bytes()
    ));
    all.extend(columns!(
        text_users,
        |(&(tenant, hash), &(text, _))| tenant,
        hash.as_bytes().to_vec(),
        text.as_str().as_bytes()
    ));
    all.extend(columns!(uses, |&(job, text)| job, text));
    all.extend(columns!(
        charges,
        |&(job, charge)| job,
        charge.day.number(),
        charge.user.as_deref().map(str::as_bytes),
        charge.model.as_bytes(),
        int(charge.usage.input),
        int(charge.usage.cached),
        int(charge.usage.output),
        int(charge.usage.cache_write),
        int(charge.usage.reasoning),
        i32::from(charge.usage.estimated),
        charge.usage.cost.map(|cost| int(cost.billionths()))
    ));
    all.extend(columns!(due_times, |&(job, due_ms)| job, due_ms));
    all.extend(columns!(closed, |&(job, key)| job, key.as_bytes()));
    all.extend(columns!(
        opened,
        |&(job, key, user, body)| job,
        key.as_bytes(),
        user.as_deref().map(str::as_bytes),
        body.as_bytes()
    ));
    all
}

fn kind(job: &GroupJob) -> &'static str {
    match job.work {
        SessionWrite::Create(_) => "create",
        SessionWrite::Claim => "claim",
        SessionWrite::Append(..) => "append",
        SessionWrite::Release(_) => "release",
    }
}

fn lease(job: &GroupJob) -> Option<Lease> {
    match job.work {
        SessionWrite::Append(lease, _) | SessionWrite::Release(Some(lease)) => Some(lease),
        SessionWrite::Create(_) | SessionWrite::Claim | SessionWrite::Release(None) => None,
    }
}
