//! Lists and answers inputs. Both only use the store, so any node serves them.

use onbook_protocol::{Approval, Error, ErrorCode, Input, InputAnswer, InputId, Result, SessionId};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    client::ClientAccess,
    paging::{Page, PageRequest},
};
use crate::api::InputQuery;

/// The answer to an input: to an approval with `allow`, or to a client tool's call with `result`.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(rename = "Answer")]
pub struct AnswerFields {
    pub allow: Option<bool>,
    /// Whether to allow the tool for the rest of the session. By default, no.
    pub always: Option<bool>,
    /// Why the call is refused. The model is told.
    pub reason: Option<String>,
    /// The model gets a string as it is, and any other value as JSON.
    #[serde(default, deserialize_with = "even_if_null")]
    pub result: Option<Value>,
    /// Whether the result is a failure. By default, no.
    pub is_error: Option<bool>,
}

/// Reads a `null` field as `Some`, so that it differs from a missing one.
pub fn even_if_null<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(from).map(Some)
}

impl ClientAccess {
    /// The open inputs that the client may see: all of them, or those of one session that it may use.
    pub async fn list_inputs(
        &self,
        session: Option<SessionId>,
        page: PageRequest,
    ) -> Result<Page<Input>> {
        let size = page.size()?;
        let after = page.cursor::<InputId>()?;
        let query = InputQuery {
            session,
            user: self.identity.confined_to().map(Into::into),
            after: after.map(|id| (id.session().clone(), id.key().to_owned())),
            limit: size + 1,
        };
        let items = self.tenant.inputs().query(query).await?;
        Ok(Page::cut(items, size, |last| last.id().to_string()))
    }

    /// Another user's input gives exactly the same error as one that does not exist.
    pub async fn answer_input(&self, id: &InputId, answer: InputAnswer) -> Result<()> {
        self.authorize(id.session()).await.map_err(|error| match error.code() {
            ErrorCode::SessionNotFound => InputId::not_found(&id.to_string()),
            _ => error,
        })?;
        self.tenant.inputs().answer_as(self.approver(), id, answer.by(self.answerer_name())).await
    }
}

pub fn parse_answer(fields: AnswerFields) -> Result<InputAnswer> {
    let AnswerFields { allow, always, reason, result, is_error } = fields;
    let always = always.unwrap_or(false);
    let is_error = is_error.unwrap_or(false);
    match (allow, result) {
        (Some(true), None) if !is_error && always => Ok(Approval::AllowAlways.into()),
        (Some(true), None) if !is_error => Ok(Approval::AllowOnce.into()),
        (Some(false), None) if !is_error && !always => {
            Ok(reason.map_or(Approval::Reject.into(), InputAnswer::reject))
        }
        (None, Some(result)) if !always && reason.is_none() => {
            let text = result_text(result);
            Ok(if is_error { InputAnswer::error(text) } else { InputAnswer::result(text) })
        }
        _ => Err(Error::invalid(
            "give `allow: true` with an optional `always`, `allow: false` with an optional \
             `reason`, or `result` with an optional `isError`",
        )),
    }
}

/// The model gets a string as it is, and any other value as JSON.
pub fn result_text(result: Value) -> String {
    match result {
        Value::String(text) => text,
        other => other.to_string(),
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
        for (params, expected) in cases {
            let answer = parse_answer(serde_json::from_value(params.clone()).unwrap());
            assert_eq!(answer.ok(), expected, "{params}");
        }
    }
}
