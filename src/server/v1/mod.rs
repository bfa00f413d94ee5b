//! The HTTP API under `/v1`. Its handlers are thin: the rules are in `access`.
//!
//! To follow a request, start at [`serve`]. `routes` is the table of all routes, `call` and `input` give a
//! handler what the client has sent, and `output` or `sse` make the response. In a cluster, `forward`
//! passes the request on if another node owns its session.

mod call;
mod error;
mod events;
mod followed_turn;
mod forward;
mod handlers;
mod input;
mod openapi;
mod output;
mod routes;
mod sse;
mod types;
mod web;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::{Request, State},
    http::{HeaderValue, Method, StatusCode, header},
    response::Response,
    routing::{any, get},
};
use onbook_protocol::{Error, ErrorCode, ErrorDetail};
use tokio::time::{Instant, sleep};

use self::{
    call::{ApiRequest, RequestSource},
    error::ApiError,
    routes::{ROUTES, Route},
};
pub use self::{error::error_response, routes::PREFIX};
use super::{error::HttpError, state::ServerState};

/// The pause between attempts to reach a session's owner doubles from the minimum to the maximum.
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// The routes for clients.
pub fn router() -> Router<ServerState> {
    let not_found = async || {
        let message = "there is no such route; /v1/openapi.json lists them";
        error_response(&HttpError::invalid(StatusCode::NOT_FOUND, message))
    };
    routes_for(RequestSource::Client)
        .route(&format!("{PREFIX}/openapi.json"), get(openapi::serve))
        .route(&format!("{PREFIX}/{{*rest}}"), any(not_found))
}

/// The same routes under `/node`, for the requests that other nodes forward.
pub fn peer_router() -> Router<ServerState> {
    Router::new().nest("/node", routes_for(RequestSource::Peer))
}

fn routes_for(caller: RequestSource) -> Router<ServerState> {
    let mut by_path: BTreeMap<_, Vec<&Route>> = BTreeMap::new();
    for route in ROUTES.iter() {
        by_path.entry(route.path).or_default().push(route);
    }
    by_path.into_iter().fold(Router::new(), |router, (path, routes)| {
        let routes = Arc::<[&Route]>::from(routes);
        let handler = move |State(state): State<ServerState>, request: Request| async move {
            match routes.iter().find(|route| route.method == request.method()) {
                Some(route) => serve(state, caller, route, request).await,
                None => method_not_allowed(&routes),
            }
        };
        router.route(&format!("{PREFIX}{path}"), any(handler))
    })
}

fn method_not_allowed(routes: &[&Route]) -> Response {
    let allowed = Vec::from_iter(routes.iter().map(|route| route.method.as_str())).join(", ");
    let message = format!("this route takes {allowed}");
    let mut response = error_response(&HttpError::invalid(StatusCode::METHOD_NOT_ALLOWED, message));
    if let Ok(allowed) = HeaderValue::try_from(allowed) {
        response.headers_mut().insert(header::ALLOW, allowed);
    }
    response
}

async fn serve(
    state: ServerState,
    caller: RequestSource,
    route: &'static Route,
    request: Request,
) -> Response {
    let _in_progress = state.shared.connection_tasks.token();
    let call = match ApiRequest::admit(&state, caller, route.requirements(), request).await {
        Ok(call) => Arc::new(call),
        Err(refusal) => {
            state.shared.refused_requests.record(&refusal);
            return error_response(&refusal);
        }
    };
    let answered = if route.waits {
        tokio::select! {
            biased;
            response = answer(route, call.clone()) => response,
            refusal = call.ended() => Err(refusal),
        }
    } else if route.method == Method::GET {
        answer(route, call.clone()).await
    } else {
        // A change is finished even if its client goes away.
        let task = state.shared.connection_tasks.spawn(answer(route, call.clone()));
        let crashed = |_| Err(Error::new(ErrorCode::Internal, "the request has crashed").into());
        task.await.unwrap_or_else(crashed)
    };
    match answered {
        Ok(response) => sse::end_with_call(response, call),
        Err(failure) => {
            let failure = HttpError { error: call.shown_error(failure.error), ..failure };
            let mut response = error_response(&failure);
            if caller == RequestSource::Peer && is_misrouted(&failure) {
                forward::mark_misrouted(&mut response);
            }
            response
        }
    }
}

/// Runs a request here or on the node that owns its session. If that node cannot be reached, this waits
/// for it to come back or for its lease to run out.
async fn answer(route: &Route, call: Arc<ApiRequest>) -> Result<Response, HttpError> {
    let cluster =
        call.state.shared.runtime.cluster().filter(|_| call.caller == RequestSource::Client);
    let deadline = cluster.map(|cluster| Instant::now() + cluster.lease() * 2 + MAX_BACKOFF);
    let mut backoff = MIN_BACKOFF;
    loop {
        let failure = match route.run(call.clone()).await {
            Ok(response) => return Ok(response),
            Err(ApiError::Failed(failure)) => failure,
            Err(ApiError::Elsewhere(owner)) => match Box::pin(forward::send(&call, &owner)).await {
                Ok(response) => return Ok(response),
                Err(error) => error.into(),
            },
        };
        if !is_misrouted(&failure) || deadline.is_none_or(|deadline| Instant::now() >= deadline) {
            return Err(failure);
        }
        sleep(backoff).await;
        call.state.check_accepting()?;
        backoff = MAX_BACKOFF.min(backoff * 2);
    }
}

fn is_misrouted(failure: &HttpError) -> bool {
    failure.error.detail() == Some(ErrorDetail::Misrouted)
}
