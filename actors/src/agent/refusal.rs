//! Takes a refused turn out of the history. Providers go on refusing while it is there, and ACP
//! promises clients that it is gone.

use onbook_protocol::{
    AgentId, Body, Message, MessageId, Placement, Record, Result, Seq, StagedRevert,
};

use super::requester::Requester;

/// Reverts to the first prompt past `start`, leaving files as they are. Messages that came too late
/// for the refused request have been acknowledged, so they are said again.
pub async fn take_back(requester: &Requester, start: Seq) -> Result<()> {
    let mut pen = requester.scope.journal.pen().await?;
    let records = requester.read(|_, agent| {
        let (sent, unsent) = agent.transcript.split_at_checked(agent.sent)?;
        let is_prompt =
            |it: &&Message| it.id > MessageId::at(start) && matches!(it.body, Body::User(_));
        let at = sent.iter().find(is_prompt).filter(|_| agent.id == AgentId::MAIN)?.id;
        let staged = StagedRevert { at, earlier: None, files: Vec::new() };
        let late = unsent.iter().filter(|it| matches!(it.body, Body::User(_) | Body::Synthetic(_)));
        let late = late.map(|message| Record::MessageAppended {
            agent: agent.id,
            body: message.body.clone(),
            placement: Placement::End,
            wakes: agent.awaited,
            key: None,
        });
        let revert = [Record::RevertStaged(staged), Record::RevertCommitted];
        Some(revert.into_iter().chain(late).collect())
    })?;
    requester.scope.commit(&mut pen, records.unwrap_or_default()).await
}
