//! The request inspector, and the history of plugin changes.

mod bodies;
mod changes;
mod explanations;
#[cfg(feature = "cli")]
mod program;

use onbook::{RebuiltRequest, Session};

/// Every request of a session, oldest first.
async fn rebuilt_requests(session: &Session) -> Vec<RebuiltRequest> {
    let mut all = Vec::new();
    for summary in session.requests(None, usize::MAX).await.unwrap().into_iter().rev() {
        let request = session.request(summary.id).await.unwrap();
        assert_eq!(request.summary, summary);
        all.push(request);
    }
    all
}

async fn last_request(session: &Session) -> RebuiltRequest {
    session.request(session.requests(None, 1).await.unwrap()[0].id).await.unwrap()
}
