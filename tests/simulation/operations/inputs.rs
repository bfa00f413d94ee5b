//! Random operations on inputs and unfinished turns, from any process.

use std::time::Duration;

use onbook::{Approval, ErrorCode, InputAnswer, InputId, InputKind, Result};
use tokio::time::sleep;

use super::{
    Client,
    choices::{any_answer, any_mode},
    tenant,
};
use crate::{
    checks::inputs,
    random::{below, millis_below, one_in, pick},
    trace::cover,
    world::{TenantName, reference},
};

/// Answers an input that the store lists.
pub async fn answer(client: &Client) -> Result<()> {
    sleep(millis_below(pick(&[1, 500, 5000]))).await;
    let listed = client.tenant.inputs().list().await?;
    if listed.is_empty() {
        return Ok(());
    }
    let input = pick(&listed);
    client.answer(input.id(), any_answer(input.kind)).await
}

/// Answers any input that there has been, now and then with an answer of the wrong kind.
pub async fn answer_any(client: &Client) -> Result<()> {
    let mut all = Vec::new();
    reference(|reference| {
        for id in reference.session_ids(client.tenant_name()) {
            let inputs = reference.sessions[&id].turns.inputs.iter();
            all.extend(inputs.map(|(key, input)| (InputId::new(&id, key.clone()), input.kind)));
        }
    });
    if all.is_empty() {
        return Ok(());
    }
    let (id, kind) = pick(&all);
    if !one_in(3) {
        return client.answer(&id, any_answer(kind)).await;
    }
    let wrong = match kind {
        InputKind::Tool => Approval::AllowOnce.into(),
        _ => InputAnswer::result("wrong"),
    };
    let result = client.tenant.inputs().answer(&id, wrong).await;
    ensure!(result.is_err(), "an answer of the wrong kind is refused", "{id}");
    result.or_else(|error| match error.code() {
        ErrorCode::InvalidInput => {
            cover("answer of the wrong kind");
            Ok(())
        }
        _ => Err(error),
    })
}

/// Changes the plugins, the mode or the process under an open input, and then answers it.
pub async fn change_and_answer(client: &Client) -> Result<()> {
    let Some((id, kind)) = await_open_input(client.tenant_name()).await else { return Ok(()) };
    let session = id.session();
    let owner = Client::owner(session).unwrap_or_else(|| client.clone());
    match below(6) {
        0 => tenant::install(client).await?,
        1 => tenant::disable(client).await?,
        2 => tenant::edit_and_reload(client).await?,
        3 | 4 => {
            let mode = any_mode();
            // The owner may be another process, so its errors are judged there.
            let _ = owner
                .call_session("set_mode", session, async |it| it.checked_set_mode(mode).await)
                .await;
        }
        _ if one_in(2) => owner.process.crash(),
        _ => owner.process.restart(),
    }
    sleep(millis_below(pick(&[1, 1000]))).await;
    if let Some(other) = super::choose_client(client.tenant_name(), None) {
        let _ = other.call("answer", other.answer(&id, any_answer(kind))).await;
    }
    Ok(())
}

/// Cancels one unfinished turn, without asking for its session.
pub async fn cancel_turn(client: &Client) -> Result<()> {
    let mut all = Vec::new();
    reference(|reference| {
        for id in reference.session_ids(client.tenant_name()) {
            let turns = reference.sessions[&id].turns.unfinished();
            all.extend(turns.map(|(turn, _)| (id.clone(), *turn)));
        }
    });
    if all.is_empty() {
        return Ok(());
    }
    let (id, turn) = pick(&all);
    client.tenant.sessions().get(&id)?.cancel_turn(turn).await
}

/// Lists the open inputs, and answers them all. For a time when nothing fails.
pub async fn answer_all(client: &Client) -> Result<()> {
    let tenant = client.tenant_name();
    // The runtime's own answer to an expired input is in the store for a while before the log has it.
    let mut expected = lasting_inputs(tenant);
    let listed = client.tenant.inputs().list().await?;
    sleep(Duration::from_secs(1)).await;
    let later = lasting_inputs(tenant);
    expected.retain(|id| later.contains(id));
    reference(|reference| inputs::check_listing(reference, tenant, &listed, &expected));
    for input in listed {
        let _ = client.call("answer", client.answer(input.id(), any_answer(input.kind))).await;
    }
    Ok(())
}

/// The open inputs of resumable turns for which the store has taken no answer.
fn lasting_inputs(tenant: TenantName) -> Vec<InputId> {
    let mut all = Vec::from_iter(open_inputs(tenant).into_iter().map(|(id, _)| id));
    reference(|reference| {
        all.retain(|id| {
            let turn = reference.sessions[id.session()].turns.started();
            turn.is_some_and(|it| it.is_resumable) && !reference.observed.answered_rows.contains(id)
        });
    });
    all
}

fn open_inputs(tenant: TenantName) -> Vec<(InputId, InputKind)> {
    let mut all = Vec::new();
    reference(|reference| {
        for id in reference.session_ids(tenant) {
            let inputs = reference.sessions[&id].turns.open_inputs();
            all.extend(inputs.map(|(key, input)| (InputId::new(&id, key.clone()), input.kind)));
        }
    });
    all
}

async fn await_open_input(tenant: TenantName) -> Option<(InputId, InputKind)> {
    for _ in 0..10 {
        let open = open_inputs(tenant);
        if !open.is_empty() {
            return Some(pick(&open));
        }
        sleep(Duration::from_millis(400)).await;
    }
    None
}
