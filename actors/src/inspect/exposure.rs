//! Finds what a session did under one generation of the catalog.

use std::collections::{BTreeMap, BTreeSet};

use onbook_protocol::{
    AgentId, Body, Entry, ErrorCode, ExposedCall, ExposedSession, Generation, Record,
    RequestSummary, Result, Seq, SessionId,
};

use super::requests;
use crate::store::TenantStore;

const SHOWN_ARGUMENT_BYTES: usize = 1000;
/// How many ids are read from the store at a time.
const ID_PAGE: usize = 256;
/// How far one node's clock may be behind another's.
const CLOCK_SKEW_MS: i64 = 5 * 60 * 1000;

/// Up to `limit` sessions that made requests under `generation`, by rising id from just above `after`.
/// It reads only the logs of sessions that have been used since that generation was committed.
pub async fn exposure(
    store: &TenantStore,
    generation: Generation,
    committed_ms: i64,
    mut after: Option<SessionId>,
    limit: usize,
) -> Result<Vec<ExposedSession>> {
    let since_ms = committed_ms - if store.is_shared_by_nodes() { CLOCK_SKEW_MS } else { 0 };
    let mut exposed = Vec::new();
    loop {
        let ids = store.used_since(since_ms, after.take(), ID_PAGE).await?;
        for id in &ids {
            if exposed.len() == limit {
                return Ok(exposed);
            }
            exposed.extend(read_session(store, id, generation).await?);
        }
        if ids.len() < ID_PAGE {
            return Ok(exposed);
        }
        after = ids.last().cloned();
    }
}

async fn read_session(
    store: &TenantStore,
    id: &SessionId,
    generation: Generation,
) -> Result<Option<ExposedSession>> {
    let log = match store.whole_log(id).await {
        Ok(log) => log,
        Err(error) if error.code() == ErrorCode::SessionNotFound => return Ok(None),
        // One damaged session must neither hide the others nor be passed over.
        Err(error) if error.code() == ErrorCode::Damaged => {
            let cause = Some(error.to_string());
            return Ok(Some(ExposedSession::new(id.clone(), None, Vec::new(), Vec::new(), cause)));
        }
        Err(error) => return Err(error),
    };
    let (start, user) = own_start(&log);
    let requests = requests_under(&log, start, generation);
    let calls = calls_in_answers(&log, &requests);
    Ok((!requests.is_empty()).then(|| ExposedSession::new(id.clone(), user, requests, calls, None)))
}

/// The record at which the session's own part of its log starts, and its user. A fork or an import begins
/// with a copy of another log, whose requests it did not make.
fn own_start(log: &[Entry]) -> (Seq, Option<String>) {
    let mut created = None;
    let mut found = (0, None);
    let mut has_generation = false;
    for (seq, entry) in (1..).zip(log) {
        match &entry.data {
            Record::Snapshot(snapshot) => {
                let is_fork =
                    created.replace(snapshot.header.created) != Some(snapshot.header.created);
                // An import's generations are set to 0, since they are another store's.
                let is_import = has_generation && snapshot.main.binding.catalog.generation == 0;
                if is_fork || is_import {
                    found = (seq, snapshot.header.user.clone());
                }
                has_generation = snapshot.main.binding.catalog.generation > 0;
            }
            Record::RequestStarted { agent, catalog, .. } if *agent == AgentId::MAIN => {
                has_generation = catalog.generation > 0;
            }
            _ => {}
        }
    }
    found
}

fn requests_under(log: &[Entry], start: Seq, generation: Generation) -> Vec<RequestSummary> {
    let is_under = |entry: &Entry| {
        matches!(&entry.data, Record::RequestStarted { catalog, told, loaded_from, .. }
            if told.unwrap_or(catalog.generation) == generation || *loaded_from == Some(generation))
    };
    let own = (1..).zip(log).filter(|(seq, entry)| *seq > start && is_under(entry));
    let ids: BTreeSet<Seq> = own.map(|(seq, _)| seq).collect();
    let mut requests = requests::list(log);
    requests.retain(|request| ids.contains(&request.id));
    requests
}

fn calls_in_answers(log: &[Entry], requests: &[RequestSummary]) -> Vec<ExposedCall> {
    let answered = requests.iter().filter_map(|it| Some((it.answer?.seq(), it.id)));
    let requests_by_answer: BTreeMap<Seq, Seq> = answered.collect();
    let mut calls = BTreeMap::new();
    for (seq, entry) in (1..).zip(log) {
        match (&entry.data, requests_by_answer.get(&seq)) {
            (Record::RequestFinished { answer: Some(answer), .. }, Some(request)) => {
                for call in answer.calls() {
                    let shown = call.arguments.floor_char_boundary(SHOWN_ARGUMENT_BYTES);
                    let arguments = call.arguments[..shown].to_owned();
                    let tool = call.name.to_string();
                    let exposed =
                        ExposedCall::new(call.id.clone(), *request, tool, arguments, None);
                    calls.insert(&call.id, exposed);
                }
            }
            (Record::MessageAppended { body: Body::Tool(result), .. }, _) => {
                if let Some(call) = calls.get_mut(&result.call) {
                    call.is_error = Some(result.is_error);
                }
            }
            _ => {}
        }
    }
    calls.into_values().collect()
}
