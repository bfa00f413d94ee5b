//! Lists and answers inputs. Both only use the store, so any node serves them.

use onbook_protocol::{Approval, Error, ErrorCode, InputAnswer, InputId, Result};
use serde_json::Value;

use super::paging::{cut_page, page_size, parse_cursor};
use crate::{
    acp::{
        client::Client,
        rpc::{Reply, RpcResult},
        wire::{AnswerInputParams, ListInputsParams, ListInputsResult},
    },
    api::InputQuery,
};

pub async fn list(client: &Client, params: ListInputsParams) -> RpcResult {
    let size = page_size(params.limit)?;
    let after = parse_cursor::<InputId>(params.cursor.as_deref())?;
    let mut query = InputQuery {
        session: None,
        user: client.identity.confined_to().map(Into::into),
        after: after.map(|id| (id.session().clone(), id.key().to_owned())),
        limit: size + 1,
    };
    if let Some(id) = &params.session_id {
        let id = client.session(id)?.id().clone();
        client.authorize(&id).await?;
        client.tenant.sessions().check_exists(&id).await?;
        query.session = Some(id);
    }
    let mut items = client.tenant.inputs().query(query).await?;
    let next = cut_page(&mut items, size).map(|last| last.id().to_string());
    Reply::json(ListInputsResult { items, next })
}

/// Another user's input gives exactly the same error as one that does not exist.
pub async fn answer(client: &Client, params: AnswerInputParams) -> RpcResult {
    let id: InputId = params.id.parse()?;
    let answer = parse_answer(params)?.by(client.answerer_name());
    client.authorize(id.session()).await.map_err(|error| match error.code() {
        ErrorCode::SessionNotFound => InputId::not_found(&id.to_string()),
        _ => error,
    })?;
    client.tenant.inputs().answer_as(client.approver(), &id, answer).await?;
    Reply::empty()
}

fn parse_answer(params: AnswerInputParams) -> Result<InputAnswer> {
    let AnswerInputParams { allow, always, reason, result, is_error, .. } = params;
    let always = always.unwrap_or(false);
    let is_error = is_error.unwrap_or(false);
    match (allow, result) {
        (Some(true), None) if !is_error && always => Ok(Approval::AllowAlways.into()),
        (Some(true), None) if !is_error => Ok(Approval::AllowOnce.into()),
        (Some(false), None) if !is_error && !always => {
            Ok(reason.map_or(Approval::Reject.into(), InputAnswer::reject))
        }
        (None, Some(result)) if !always && reason.is_none() => {
            let text = match result {
                Value::String(text) => text,
                other => other.to_string(),
            };
            Ok(if is_error { InputAnswer::error(text) } else { InputAnswer::result(text) })
        }
        _ => Err(Error::invalid(
            "give `allow: true` with an optional `always`, `allow: false` with an optional \
             `reason`, or `result` with an optional `isError`",
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_answer_is_of_exactly_one_kind() {
        let cases = [
            (json!({"allow": true}), Some(Approval::AllowOnce.into())),
            (json!({"allow": true, "always": true}), Some(Approval::AllowAlways.into())),
            (json!({"allow": false}), Some(Approval::Reject.into())),
            (json!({"allow": false, "reason": "no"}), Some(InputAnswer::reject("no"))),
            (json!({"result": "Oslo"}), Some(InputAnswer::result("Oslo"))),
            (json!({"result": {"n": 1}}), Some(InputAnswer::result(r#"{"n":1}"#))),
            (json!({"result": "gone", "isError": true}), Some(InputAnswer::error("gone"))),
            (json!({"result": null}), Some(InputAnswer::result("null"))),
            (json!({}), None),
            (json!({"allow": true, "result": "Oslo"}), None),
            (json!({"allow": true, "isError": true}), None),
            (json!({"allow": false, "always": true}), None),
            (json!({"result": "Oslo", "reason": "no"}), None),
        ];
        for (mut params, expected) in cases {
            params["id"] = "any".into();
            let answer = parse_answer(serde_json::from_value(params.clone()).unwrap());
            assert_eq!(answer.ok(), expected, "{params}");
        }
    }
}
