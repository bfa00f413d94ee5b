//! The loop of one connection, whatever carries its bytes.

use onbook_actors::EventReceiver;
use onbook_protocol::Identity;
use tokio::sync::mpsc;

use super::{
    admission::Requests,
    client::{Carrier, Client},
    files::ClientFiles,
    outflow::Outflow,
    relay::Part,
    relayed,
    rpc::{self, Incoming, Unread},
};
use crate::Tenant;

/// Serves until `outgoing` closes, or until `incoming` has closed and all its requests are
/// answered. Each item of `incoming` is one message; those of `outgoing` are whole lines.
///
/// Dropping this ends the connection, and no turn.
pub fn serve(
    tenant: &Tenant,
    identity: Identity,
    carrier: Carrier,
    incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Vec<u8>>,
) -> impl Future<Output = ()> {
    serve_as(tenant, identity, carrier, Part::Alone, incoming, outgoing)
}

/// How far a message may be past the limit: one that is passed on gets a new id.
pub fn envelope_bytes(part: &Part) -> usize {
    if matches!(part, Part::Owner) { 256 } else { 0 }
}

pub async fn serve_as(
    tenant: &Tenant,
    identity: Identity,
    carrier: Carrier,
    part: Part,
    mut incoming: mpsc::Receiver<Vec<u8>>,
    outgoing: mpsc::Sender<Vec<u8>>,
) {
    let limits = &tenant.0.host().settings.limits;
    let slack = envelope_bytes(&part);
    let (sink, feed) = EventReceiver::new(limits.unsent_bytes);
    let (files, mut file_requests) = ClientFiles::new();
    let client = &Client::new(tenant.clone(), identity, carrier, part, sink, files.into());
    let (mut requests, mut out) = (Requests::new(client), Outflow::new(client, feed));
    let (relay, mut reading) = (client.relay(), true);
    loop {
        out.fill();
        let (has_room, unsent) = (out.has_room(), out.unsent());
        if !reading && requests.is_empty() && unsent == 0 {
            return;
        }
        // Writing comes last, so that whatever is ready goes out together. Reading goes on while
        // the client is slow, so that its cancel gets through.
        tokio::select! {
            biased;
            Some(answered) = requests.next(), if has_room => out.answer(answered),
            // One at a time, so that a response is written before the message that follows it.
            Some((relay, word)) = async { relay.zip(relay?.next_word().await) }, if has_room => {
                relayed::pass_on(relay, word, client, &mut out);
            }
            Some(moved) = async { Some(relay?.trails.stirred().await) } => requests.pursue(moved),
            Some(()) = out.forward_next(), if has_room => {}
            Some(request) = file_requests.recv(), if has_room => {
                out.live.questions.ask_for_file(request, &mut out.outbox);
            }
            line = incoming.recv(), if reading && unsent <= limits.unsent_bytes => {
                match line.map(|line| rpc::parse(&line, limits, slack)) {
                    Some(Ok(Incoming::Call(call))) => {
                        requests.receive(call).into_iter().for_each(|it| out.answer(it));
                    }
                    Some(Ok(Incoming::Response(id, response))) => {
                        out.live.questions.answered(&id, response);
                    }
                    Some(Err(Unread { id, refusal, answers })) => {
                        out.outbox.respond(&id, Err(&refusal));
                        if let Some(id) = answers {
                            let why = format!("the client's answer was refused: {}", refusal.message());
                            out.live.questions.answered(&id.into(), Err(why));
                        }
                    }
                    None => {
                        reading = false;
                        out.live.questions.close();
                    }
                }
            }
            room = outgoing.reserve(), if unsent > 0 => match room {
                Ok(room) => room.send(std::mem::take(&mut out.outbox.0)),
                Err(_) => return,
            },
        }
    }
}
