//! Due times and inboxes in memory.

use std::collections::BTreeMap;

use async_trait::async_trait;
use onbook_actors::ports::{DueQuery, InputQuery, InputRow, SessionKey, StoreResult, TurnStore};
use onbook_protocol::TenantId;

use super::Memory;

#[async_trait]
impl TurnStore for Memory {
    async fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
    ) -> StoreResult<Vec<InputRow>> {
        let data = self.data()?;
        Ok(data.inboxes.open_inputs(tenant, query, |session| data.will_continue(session)))
    }

    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>> {
        let data = self.data()?;
        Ok(data.inboxes.input(session, key).filter(|_| data.will_continue(session)))
    }

    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool> {
        Ok(self.data()?.inboxes.answer(session, key, message))
    }

    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()> {
        let mut data = self.data()?;
        if let Ok(slot) = data.session(session).map(|it| it.lease.slot) {
            data.inboxes.post(session, slot, key, message);
        }
        Ok(())
    }

    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>> {
        Ok(self.data()?.inboxes.messages(session))
    }

    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()> {
        self.data()?.inboxes.clear(session, &keys);
        Ok(())
    }

    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>> {
        let data = self.data()?;
        let mut found = BTreeMap::new();
        for (slot, session) in data.inboxes.sessions_with_messages() {
            if data.live_owner(session).map_or(query.includes_unowned, |it| it == self.owner) {
                found.insert(slot, session);
            }
        }
        if query.includes_unowned {
            let due = data.inboxes.sessions_due_by(query.now_ms);
            let is_wanted = |owner| query.includes_own_due && owner == self.owner;
            found.extend(due.filter(|(_, session)| data.live_owner(session).is_none_or(is_wanted)));
        }
        found.retain(|_, session| !query.skipped_tenants.contains(&session.tenant));
        let page = found.into_iter().filter(|(slot, _)| *slot > query.after).take(query.limit);
        Ok(page.map(|(slot, session)| (slot, session.clone())).collect())
    }

    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool> {
        Ok(self.data()?.live_owner(session).is_some())
    }
}
