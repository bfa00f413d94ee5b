//! Injects delays, failures, hangs and crashes into calls to the ports.

use std::{collections::VecDeque, future::pending, time::Duration};

use tokio::{
    task::yield_now,
    time::{Instant, sleep, sleep_until},
};

use crate::{
    process::Process,
    random::{below, millis_below, one_in},
    trace::{cover, fail},
    world::{
        CONVERGENCE_TIMEOUT, HOOK_TIMEOUT, IO_TIMEOUT, MODEL_TIMEOUT, SERVER_START_TIMEOUT, TICK,
        TOOL_TIMEOUT, world,
    },
};

#[derive(Default)]
pub struct Faults {
    /// How many calls in a thousand go wrong.
    pub rate: usize,
    /// While there is an outage, no catalog can be read.
    pub catalog_outages: u32,
    /// The faults that a script has asked for, in order. Each goes to the next call of its kind.
    pub planned: VecDeque<(PortCall, PlannedFault)>,
}

#[derive(Clone, Copy, Debug)]
pub enum PlannedFault {
    Delay(Duration),
    /// The call takes effect at once, and its result comes after this time.
    SlowReply(Duration),
    Fail,
    Hang,
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PortCall {
    CreateSession,
    ClaimSession,
    Append,
    ReleaseSession,
    DeleteSession,
    ReadLog,
    ReadListing,
    ReadTexts,
    ReadCatalog,
    StoreCatalog,
    ReadInputs,
    AnswerInput,
    ReadInbox,
    WriteInbox,
    ReadDueSessions,
    ReadOwner,

    ReadPlugin,
    CopyPlugin,
    DiscardCopy,
    ReadTenantFiles,
    CheckFolder,
    ReadProject,
    ReadFile,
    ChangeFile,

    ModelAnswer,
    ContextHook,
    CommandHook,
    Participant,
    Tool,
    StartServer,
}

impl PortCall {
    /// The runtime must give up on the call within this time.
    pub fn timeout(self) -> Duration {
        match self {
            Self::ModelAnswer => MODEL_TIMEOUT,
            Self::ContextHook | Self::CommandHook => HOOK_TIMEOUT,
            Self::Participant => CONVERGENCE_TIMEOUT,
            Self::Tool => TOOL_TIMEOUT,
            Self::StartServer => SERVER_START_TIMEOUT,
            _ => IO_TIMEOUT,
        }
    }
}

/// A call that was made to fail.
pub struct InjectedFailure {
    pub took_effect: bool,
}

/// Decides at random, at the run's rate of faults.
pub fn should_fail() -> bool {
    below(1000) < world(|world| world.faults.rate)
}

/// Runs `work` after a delay. The call may fail, hang or crash its process, before or after that.
pub async fn with_faults<T>(
    process: &Process,
    call: PortCall,
    work: impl Future<Output = T>,
) -> Result<T, InjectedFailure> {
    let deadline = Instant::now() + call.timeout();
    let planned = world(|world| world.faults.planned.pop_front_if(|(next, _)| *next == call));
    if let Some((_, fault)) = planned {
        trace!("{process} has the planned fault {fault:?} in {call:?}");
        match fault {
            PlannedFault::Delay(time) => sleep(time).await,
            PlannedFault::SlowReply(time) => {
                let result = work.await;
                sleep(time).await;
                return Ok(result);
            }
            PlannedFault::Crash => process.crash(),
            PlannedFault::Fail => return Err(InjectedFailure { took_effect: false }),
            PlannedFault::Hang => return hang(call, deadline).await,
        }
    }

    let fails = should_fail();
    delay(call).await;
    let took_effect = process.is_alive() && (!fails || one_in(2));
    let result = if took_effect { Some(work.await) } else { None };
    delay(call).await;
    if !process.is_alive() {
        return Err(InjectedFailure { took_effect });
    }
    if let Some(result) = result.filter(|_| !fails) {
        return Ok(result);
    }
    let when = if took_effect { "after" } else { "before" };
    match below(12) {
        0 => {
            trace!("{process} crashes {when} {call:?}");
            process.crash();
        }
        1..=3 => {
            trace!("{process} hangs {when} {call:?}");
            return hang(call, deadline).await;
        }
        _ => trace!("{process} fails {when} {call:?}"),
    }
    Err(InjectedFailure { took_effect })
}

/// Never returns, and fails the run if the runtime is still waiting after `deadline`.
pub async fn hang<T>(call: PortCall, deadline: Instant) -> T {
    cover("hung call");
    sleep_until(deadline + TICK).await;
    fail("every wait ends by its deadline", format_args!("{call:?} is still awaited"));
    pending().await
}

/// Mostly none or short, so that tasks interleave within an instant as well as across instants.
async fn delay(call: PortCall) {
    if should_fail() {
        return sleep(millis_below(call.timeout().as_millis() as usize)).await;
    }
    match below(10) {
        0..4 => {}
        4..6 => yield_now().await,
        _ => sleep(millis_below(30)).await,
    }
}
