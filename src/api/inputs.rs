use onbook_actors::{TenantHandle, ports::InputQuery};
use onbook_protocol::{Approver, Input, InputAnswer, InputId, Result};

/// What a tenant's turns wait for: approvals, and the results of tools that clients run.
///
/// Inputs are stored, so any process can list and answer them, after any restart.
#[derive(Clone)]
pub struct Inputs {
    pub(super) tenant: TenantHandle,
}

impl Inputs {
    /// All open inputs, by session.
    pub async fn list(&self) -> Result<Vec<Input>> {
        const PAGE: usize = 1000;
        let mut all: Vec<Input> = Vec::new();
        loop {
            let page = self.page(all.last().map(Input::id), PAGE).await?;
            let is_last = page.len() < PAGE;
            all.extend(page);
            if is_last {
                return Ok(all);
            }
        }
    }

    /// Up to `limit` open inputs. For the next page, pass the id of the last one as `after`.
    pub async fn page(&self, after: Option<&InputId>, limit: usize) -> Result<Vec<Input>> {
        let after = after.map(|id| (id.session().clone(), id.key().to_owned()));
        self.query(InputQuery { after, limit, ..InputQuery::default() }).await
    }

    /// Stores an answer, with an admin's rights. The first answer counts. The session's owner then goes
    /// on with the turn or, if it has none, a process that resumes turns does.
    pub async fn answer(&self, id: &InputId, answer: impl Into<InputAnswer>) -> Result<()> {
        self.answer_as(Approver::Admin, id, answer.into()).await
    }

    pub(crate) async fn query(&self, query: InputQuery) -> Result<Vec<Input>> {
        self.tenant.store().inboxes().open_inputs(query).await
    }

    /// `role` is the highest that the answerer has.
    pub(crate) async fn answer_as(
        &self,
        role: Approver,
        id: &InputId,
        answer: InputAnswer,
    ) -> Result<()> {
        self.tenant.answer_input(id, answer, role).await
    }
}
