//! Inputs, inboxes and due times, behind faults.

use onbook::{InputId, TenantId, async_trait};
use onbook_actors::ports::{DueQuery, InputQuery, InputRow, SessionKey, StoreResult, TurnStore};

use super::{connection, read, write};
use crate::{checks::turns, fakes::FakePorts, faults::PortCall, world::reference};

#[async_trait]
impl TurnStore for FakePorts {
    async fn open_inputs(
        &self,
        tenant: &TenantId,
        query: InputQuery,
    ) -> StoreResult<Vec<InputRow>> {
        let reading = async { connection(self)?.open_inputs(tenant, query).await };
        read(self, PortCall::ReadInputs, reading).await
    }

    async fn input(&self, session: &SessionKey, key: &str) -> StoreResult<Option<InputRow>> {
        read(self, PortCall::ReadInputs, async { connection(self)?.input(session, key).await })
            .await
    }

    async fn answer_input(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<bool> {
        let answer = async {
            let is_first = connection(self)?.answer_input(session, key, message).await?;
            let id = InputId::new(&session.session, key.to_owned());
            trace!("{id} has an answer in the store");
            reference(|reference| reference.observed.answered_rows.insert(id));
            Ok(is_first)
        };
        write(self, PortCall::AnswerInput, answer).await
    }

    async fn post_request(
        &self,
        session: &SessionKey,
        key: &str,
        message: String,
    ) -> StoreResult<()> {
        let post = async {
            connection(self)?.post_request(session, key, message).await?;
            if let Ok(turn) = key.parse() {
                reference(|reference| turns::cancel_stored(reference, &session.session, turn));
            }
            Ok(())
        };
        write(self, PortCall::WriteInbox, post).await
    }

    async fn inbox(&self, session: &SessionKey) -> StoreResult<Vec<(String, String)>> {
        read(self, PortCall::ReadInbox, async { connection(self)?.inbox(session).await }).await
    }

    async fn clear_inbox(&self, session: &SessionKey, keys: Vec<String>) -> StoreResult<()> {
        let clear = async { connection(self)?.clear_inbox(session, keys).await };
        write(self, PortCall::WriteInbox, clear).await
    }

    async fn due_sessions(&self, query: DueQuery<'_>) -> StoreResult<Vec<(u64, SessionKey)>> {
        // The checks can follow a session's events only in a process that takes calls.
        if !self.process.is_serving() {
            return Ok(Vec::new());
        }
        let reading = async { connection(self)?.due_sessions(query).await };
        read(self, PortCall::ReadDueSessions, reading).await
    }

    async fn is_owned(&self, session: &SessionKey) -> StoreResult<bool> {
        read(self, PortCall::ReadOwner, async { connection(self)?.is_owned(session).await }).await
    }
}
