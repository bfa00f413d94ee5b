//! The due times and inboxes of all sessions, with the indexes that polls and lists need.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
};

use onbook_actors::ports::{InputQuery, InputRow, PendingWork, SessionKey};
use onbook_protocol::{SessionId, TenantId};

#[derive(Default)]
pub struct Inboxes {
    /// Only the sessions that have a due time or a row.
    sessions: BTreeMap<SessionKey, SessionInbox>,
    by_due_time: BTreeMap<(i64, u64), SessionKey>,
    /// The sessions that have a row with a message, by slot.
    with_messages: BTreeMap<u64, SessionKey>,
    /// The sessions that have an open input. Each is under its tenant alone, and under its user too.
    with_open_inputs: BTreeMap<(TenantId, Option<String>), BTreeSet<SessionId>>,
}

#[derive(Default)]
struct SessionInbox {
    slot: u64,
    due_ms: Option<i64>,
    user: Option<String>,
    rows: BTreeMap<String, InboxRow>,
}

struct InboxRow {
    /// A request has none.
    body: Option<String>,
    message: Option<String>,
}

impl Inboxes {
    pub fn apply(&mut self, session: &SessionKey, slot: u64, work: PendingWork) {
        let mut inbox = self.take(session).unwrap_or_default();
        inbox.slot = slot;
        inbox.due_ms = work.due_ms;
        inbox.user = work.user;
        for key in &work.closed {
            inbox.rows.remove(key);
        }
        for (key, body) in work.opened {
            inbox.rows.insert(key, InboxRow { body: Some(body), message: None });
        }
        self.put(session, inbox);
    }

    pub fn answer(&mut self, session: &SessionKey, key: &str, message: String) -> bool {
        let Some(mut inbox) = self.take(session) else { return false };
        let open = inbox.rows.get_mut(key).filter(|row| row.message.is_none());
        let is_first = open.is_some();
        if let Some(row) = open {
            row.message = Some(message);
        }
        self.put(session, inbox);
        is_first
    }

    pub fn post(&mut self, session: &SessionKey, slot: u64, key: &str, message: String) {
        let mut inbox = self.take(session).unwrap_or_default();
        inbox.slot = slot;
        inbox.rows.entry(key.to_owned()).or_insert(InboxRow { body: None, message: Some(message) });
        self.put(session, inbox);
    }

    pub fn clear(&mut self, session: &SessionKey, keys: &[String]) {
        let Some(mut inbox) = self.take(session) else { return };
        for key in keys {
            inbox.rows.remove(key);
        }
        self.put(session, inbox);
    }

    pub fn remove_session(&mut self, session: &SessionKey) {
        self.take(session);
    }

    pub fn has_due_time(&self, session: &SessionKey) -> bool {
        self.sessions.get(session).is_some_and(|inbox| inbox.due_ms.is_some())
    }

    pub fn input(&self, session: &SessionKey, key: &str) -> Option<InputRow> {
        let InboxRow { body, message } = self.sessions.get(session)?.rows.get(key)?;
        Some(InputRow {
            session: session.session.clone(),
            key: key.to_owned(),
            body: body.clone()?,
            message: message.clone(),
        })
    }

    /// A page of the open inputs of the sessions that `is_listed` accepts.
    pub fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
        is_listed: impl Fn(&SessionKey) -> bool,
    ) -> Vec<InputRow> {
        let InputQuery { session: only, user, after, limit } = query;
        let mut page = Vec::new();
        let Some(ids) = self.with_open_inputs.get(&(tenant.clone(), user)) else { return page };
        let first = only.as_ref().or(after.as_ref().map(|(id, _)| id));
        let first = first.map_or(Bound::Unbounded, Bound::Included);
        let last = only.as_ref().map_or(Bound::Unbounded, Bound::Included);
        for id in ids.range::<SessionId, _>((first, last)) {
            if page.len() >= limit {
                break;
            }
            let session = SessionKey { tenant: tenant.clone(), session: id.clone() };
            let Some(inbox) = self.sessions.get(&session).filter(|_| is_listed(&session)) else {
                continue;
            };
            for (key, row) in &inbox.rows {
                let is_later = after.as_ref().is_none_or(|after| (id, key) > (&after.0, &after.1));
                if is_later && row.message.is_none() {
                    page.extend(self.input(&session, key));
                }
            }
        }
        page.truncate(limit);
        page
    }

    pub fn messages(&self, session: &SessionKey) -> Vec<(String, String)> {
        let rows = self.sessions.get(session).into_iter().flat_map(|inbox| &inbox.rows);
        rows.filter_map(|(key, row)| Some((key.clone(), row.message.clone()?))).collect()
    }

    pub fn sessions_with_messages(&self) -> impl Iterator<Item = (u64, &SessionKey)> {
        self.with_messages.iter().map(|(slot, session)| (*slot, session))
    }

    pub fn sessions_due_by(&self, now_ms: i64) -> impl Iterator<Item = (u64, &SessionKey)> {
        self.by_due_time.range(..=(now_ms, u64::MAX)).map(|((_, slot), session)| (*slot, session))
    }

    /// Removes a session's inbox, and its entries in the indexes.
    fn take(&mut self, session: &SessionKey) -> Option<SessionInbox> {
        let inbox = self.sessions.remove(session)?;
        if let Some(due_ms) = inbox.due_ms {
            self.by_due_time.remove(&(due_ms, inbox.slot));
        }
        self.with_messages.remove(&inbox.slot);
        for user in [None, inbox.user.clone()] {
            let index = (session.tenant.clone(), user);
            let Some(ids) = self.with_open_inputs.get_mut(&index) else { continue };
            ids.remove(&session.session);
            if ids.is_empty() {
                self.with_open_inputs.remove(&index);
            }
        }
        Some(inbox)
    }

    /// Stores and indexes a session's inbox, unless there is nothing to keep.
    fn put(&mut self, session: &SessionKey, inbox: SessionInbox) {
        if let Some(due_ms) = inbox.due_ms {
            self.by_due_time.insert((due_ms, inbox.slot), session.clone());
        }
        if inbox.rows.values().any(|row| row.message.is_some()) {
            self.with_messages.insert(inbox.slot, session.clone());
        }
        if inbox.rows.values().any(|row| row.message.is_none()) {
            for user in [None, inbox.user.clone()] {
                let ids = self.with_open_inputs.entry((session.tenant.clone(), user)).or_default();
                ids.insert(session.session.clone());
            }
        }
        if inbox.due_ms.is_some() || !inbox.rows.is_empty() {
            self.sessions.insert(session.clone(), inbox);
        }
    }
}
