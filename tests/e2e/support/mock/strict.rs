//! Validates a request as a strict provider would.

use std::collections::HashSet;

use serde_json::Value;

use super::{Api, RecordedRequest, request::list};

pub fn check(sent: &RecordedRequest) -> Result<(), String> {
    let json: Value = serde_json::from_slice(&sent.body).map_err(|error| error.to_string())?;
    let mut ids = HashSet::new();
    let mut open = Vec::new();
    for (index, item) in sent.parsed_messages().into_iter().enumerate() {
        let require_of_item =
            |holds: bool, violation: &str| require(holds, &format!("item {index} {violation}"));
        require_of_item(!item.parts.is_empty() || !item.calls.is_empty(), "is empty")?;
        require_of_item(item.parts.iter().all(|text| !text.trim().is_empty()), "has blank text")?;
        match &item.result_of {
            Some(id) => require_of_item(open.contains(id), "is a result with no open call")?,
            None => require_of_item(open.is_empty(), "comes before every call has its result")?,
        }
        open.retain(|id| Some(id) != item.result_of.as_ref());
        for call in item.calls {
            require_of_item(
                is_valid_name(&call.id) && is_valid_name(&call.name),
                "has an illegal id or name",
            )?;
            require_of_item(ids.insert(call.id.clone()), "repeats an id")?;
            require_of_item(call.arguments.is_object(), "has arguments that are not an object")?;
            open.push(call.id);
        }
    }
    require(open.is_empty(), "the last calls have no result")?;
    let ends_with_input = sent.messages().last().is_some_and(|(role, _)| role != "assistant");
    require(ends_with_input, "there is nothing to answer")?;
    let mut names = HashSet::new();
    let are_valid = sent.tools().into_iter().all(|name| is_valid_name(&name) && names.insert(name));
    require(are_valid, "a tool's name is illegal or repeated")?;
    match sent.api {
        Api::OpenAi => Ok(()),
        Api::Responses => check_responses(&json),
        Api::Anthropic => check_messages(sent, &json),
    }
}

fn check_responses(json: &Value) -> Result<(), String> {
    require(json["store"] == false, "the response would be stored")?;
    let input = list(&json["input"]);
    let added = input.iter().flat_map(|item| list(&item["tools"]));
    let mut declared = HashSet::new();
    for tool in list(&json["tools"]).iter().chain(added) {
        require(tool["strict"] == false, "a tool's schema would be taken as strict")?;
        require(declared.insert(&tool["name"]), "a tool is defined twice")?;
    }
    let mut allowed = list(&json["tool_choice"]["tools"]).iter();
    require(
        allowed.all(|tool| declared.contains(&tool["name"])),
        "an allowed tool is not defined",
    )?;
    for (index, item) in input.iter().enumerate().filter(|(_, item)| item["type"] == "reasoning") {
        let is_whole = item["encrypted_content"].is_string() || item["content"].is_array();
        require(is_whole, "reasoning refers to an item that was not stored")?;
        let next = input[index..].iter().find(|item| item["type"] != "reasoning");
        let is_followed =
            next.is_some_and(|it| it["role"] == "assistant" || it["type"] == "function_call");
        require(is_followed, "reasoning lacks the item that followed it")?;
    }
    Ok(())
}

fn check_messages(sent: &RecordedRequest, json: &Value) -> Result<(), String> {
    let messages = list(&json["messages"]);
    for pair in messages.windows(2) {
        let [before, after] = [&pair[0]["role"], &pair[1]["role"]];
        require(after != "system" || before == "user", "a system message follows no user message")?;
        require(before != "system" || after == "assistant", "no answer follows a system message")?;
    }
    let betas = sent.header("anthropic-beta").unwrap_or_default();
    for (block, beta) in
        [("tool_removal", "mid-conversation-tool-changes-"), ("tool_definition", "inline-tools-")]
    {
        let is_used = sent.text().contains(&format!(r#"{{"type":"{block}""#));
        require(!is_used || betas.contains(beta), "a beta header is missing")?;
    }
    require(sent.header("anthropic-version").is_some(), "the version is missing")?;
    require(messages[0]["role"] == "user", "the first message is not the user's")?;
    let budget = json["thinking"]["budget_tokens"].as_u64();
    require(json["max_tokens"].as_u64() > budget, "max_tokens is missing or within the budget")?;
    require(sent.text().matches(r#","cache_control":"#).count() <= 4, "too many cache markers")?;
    let blocks = messages.iter().flat_map(|message| list(&message["content"]));
    let errors = blocks.filter(|block| block["is_error"] == true);
    let are_text = errors.flat_map(|it| list(&it["content"])).all(|it| it["type"] == "text");
    require(are_text, "a result that is an error holds more than text")?;
    let schemas = list(&json["tools"]).iter().map(|tool| &tool["input_schema"]["properties"]);
    let mut arguments = schemas.filter_map(Value::as_object).flat_map(|named| named.keys());
    require(
        arguments.all(|it| is_valid_name(&it.replace('.', "_"))),
        "an argument's name is illegal",
    )?;
    let count = |message: &Value, kind| {
        list(&message["content"]).iter().filter(|block| block["type"] == kind).count()
    };
    let are_paired = |pair: &[Value]| count(&pair[0], "tool_use") == count(&pair[1], "tool_result");
    require(messages.windows(2).all(are_paired), "a step's results are not in one message")
}

fn require(holds: bool, violation: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(violation.into()) }
}

fn is_valid_name(word: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    (1..=64).contains(&word.len()) && word.chars().all(is_plain)
}
