//! How a change to the catalog reaches the model.

mod agents;
mod append;
mod deadlines;
mod frozen;
mod mutations;
mod participants;
mod paused;
mod processes;
mod races;
mod reloads;
mod restores;
mod spans;

use onbook::{Agent, Report, Session};

use crate::support::{
    env::TestEnv,
    faults::{Faults, Hold, Op},
    markers::markers,
    mock::RecordedRequest,
};

/// A substring that identifies records that rebind an agent.
const BINDING_RECORD: &str = r#"{"bound":"#;
/// A substring that identifies records that start a request.
const REQUEST_RECORD: &str = r#"{"requested":"#;

impl TestEnv {
    async fn install_test_plugin(&self, version: u32) -> Report {
        self.tenant.plugins().install(self.files.test_plugin(version)).await.unwrap()
    }

    pub async fn ask_agent(&self, agent: &Agent) -> RecordedRequest {
        agent.prompt("Hi").await.unwrap().finish().await.unwrap();
        self.mock.last()
    }
}

/// The markers in each agent's system prompt. Does not load or refresh the session.
async fn bound_markers(session: &Session) -> Vec<String> {
    let agents = session.inspect().await.unwrap().agents;
    agents.iter().map(|agent| markers(&agent.system_prompt)).collect()
}

async fn record_count(session: &Session) -> u64 {
    session.inspect().await.unwrap().last_seq
}

/// How often the session's agents have been rebound.
async fn rebind_count(session: &Session) -> usize {
    session.export().await.unwrap().matches(BINDING_RECORD).count()
}

/// Takes the store and file operations recorded since the last call.
fn take_ops(faults: &Faults) -> Vec<Op> {
    // Plugin history is written in the background, so its calls have no fixed order.
    faults.take_calls().iter().map(|call| call.op).filter(|op| *op != Op::Documents).collect()
}

/// Runs `work` up to `hold`, then all of `meanwhile`, then the rest of `work`.
async fn interleave<A, B>(
    work: impl Future<Output = A>,
    hold: Hold,
    meanwhile: impl Future<Output = B>,
) -> (A, B) {
    tokio::join!(work, async {
        hold.reached().await;
        let result = meanwhile.await;
        hold.release();
        result
    })
}
