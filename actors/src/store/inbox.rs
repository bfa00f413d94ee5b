//! A tenant's stored inputs, and the messages that wait for its sessions' owners.

use onbook_protocol::{Entry, Input, Result, SessionId, StoredAnswer, StoredInput, TurnId};

use super::{
    codec,
    tenant_store::{Document, TenantStore},
};
use crate::{
    ports::{INTERRUPT_KEY, InputQuery, InputRow, PendingWork},
    state::UnfinishedTurns,
};

impl Document for StoredInput {
    const COLLECTION: &'static str = "inputs";
}

impl Document for StoredAnswer {
    const COLLECTION: &'static str = "answers";
}

/// What other processes have left for a session's owner.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inbox {
    /// By the input's key.
    pub answers: Vec<(String, StoredAnswer)>,
    pub cancels: Vec<TurnId>,
    /// Whether the store has gone back in time since the session's last record.
    pub has_gone_back: bool,
}

pub struct InboxStore<'a>(pub &'a TenantStore);

impl InboxStore<'_> {
    /// How a commit that takes a session from `before` to `after` changes the store, if it does.
    pub fn pending_work(
        &self,
        session: &SessionId,
        user: Option<&String>,
        before: &UnfinishedTurns,
        after: &UnfinishedTurns,
    ) -> Result<Option<PendingWork>> {
        let lacks =
            |turns: &UnfinishedTurns, key: &str| turns.open_inputs().all(|it| it.key() != key);
        let mut work = PendingWork { due_ms: after.due_ms(), ..PendingWork::default() };
        for input in after.open_inputs().filter(|input| lacks(before, &input.key())) {
            work.opened.push((input.key(), self.encode(session, &input.key(), input)?));
        }
        work.closed =
            before.open_inputs().map(StoredInput::key).filter(|key| lacks(after, key)).collect();
        if work.due_ms == before.due_ms() && work.opened.is_empty() && work.closed.is_empty() {
            return Ok(None);
        }
        Ok(Some(PendingWork { user: user.cloned(), ..work }))
    }

    pub async fn open_inputs(&self, query: InputQuery) -> Result<Vec<Input>> {
        let TenantStore { tenant, store, deadline, .. } = self.0;
        let rows = deadline.read(store.open_inputs(tenant, query)).await?;
        rows.iter().map(|row| Ok(Input::new(&row.session, &self.decode_input(row)?))).collect()
    }

    /// An input whose answer, if it has one, has not reached its session's log yet.
    pub async fn input(&self, session: &SessionId, key: &str) -> Result<Option<StoredInput>> {
        let row = self.0.deadline.read(self.0.store.input(&self.0.key(session), key)).await?;
        row.map(|row| self.decode_input(&row)).transpose()
    }

    /// Returns whether this was the first answer.
    pub async fn answer(
        &self,
        session: &SessionId,
        key: &str,
        answer: &StoredAnswer,
    ) -> Result<bool> {
        let message = self.encode(session, key, answer)?;
        Ok(self
            .0
            .deadline
            .write(self.0.store.answer_input(&self.0.key(session), key, message))
            .await?)
    }

    pub async fn request_cancel(&self, session: &SessionId, turn: TurnId) -> Result<()> {
        let key = turn.to_string();
        Ok(self
            .0
            .deadline
            .write(self.0.store.post_request(&self.0.key(session), &key, String::new()))
            .await?)
    }

    pub async fn read(&self, session: &SessionId) -> Result<Inbox> {
        let mut inbox = Inbox::default();
        for (key, message) in self.0.deadline.read(self.0.store.inbox(&self.0.key(session))).await?
        {
            match key.parse() {
                Ok(turn) => inbox.cancels.push(turn),
                Err(_) if key == INTERRUPT_KEY => inbox.has_gone_back = true,
                Err(_) => {
                    let answer = self.decode(session, &key, &message)?;
                    inbox.answers.push((key, answer));
                }
            }
        }
        Ok(inbox)
    }

    pub async fn clear(&self, session: &SessionId, keys: Vec<String>) -> Result<()> {
        Ok(self.0.deadline.write(self.0.store.clear_inbox(&self.0.key(session), keys)).await?)
    }

    pub async fn is_owned(&self, session: &SessionId) -> Result<bool> {
        Ok(self.0.deadline.read(self.0.store.is_owned(&self.0.key(session))).await?)
    }

    fn decode_input(&self, row: &InputRow) -> Result<StoredInput> {
        let answer =
            row.message.as_ref().map(|message| self.decode(&row.session, &row.key, message));
        Ok(StoredInput {
            answer: answer.transpose()?,
            ..self.decode(&row.session, &row.key, &row.body)?
        })
    }

    fn encode<T: Document>(&self, session: &SessionId, key: &str, value: &T) -> Result<String> {
        codec::encode(
            &self.0.entry(value),
            self.0.document_location::<T>(&format!("{session}.{key}")),
        )
    }

    fn decode<T: Document>(&self, session: &SessionId, key: &str, text: &str) -> Result<T> {
        let entry: Entry<T> =
            codec::decode(text, self.0.document_location::<T>(&format!("{session}.{key}")))?;
        Ok(entry.data)
    }
}
