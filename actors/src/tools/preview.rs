//! Checks a call's arguments, and describes the call for people.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    path::Path,
};

use onbook_protocol::{Effect, Error, Preview, ToolCall, ToolKind, ToolUse};

use super::{
    context::Refusal,
    result::check_arguments,
    session_tools::{PlanArgs, SkillArgs, TaskArgs, parse},
};
use crate::prompt::Tool;

const TITLE_CHARS: usize = 80;

/// A call as people see it, and what is wrong with its arguments. An unknown tool has no preview.
pub fn describe(
    tool: Option<&Tool>,
    call: &ToolCall,
    cwd: &Path,
) -> (ToolUse, Result<(), Refusal>) {
    let plain = || Preview::new(ToolKind::Other, call.name.as_str());
    let Some(tool) = tool else { return (ToolUse::new(call, Effect::Unknown, plain()), Ok(())) };
    match check_arguments(call).and_then(|()| preview(tool, &call.arguments, cwd)) {
        Ok(preview) => (ToolUse::new(call, tool.info().effect, preview), Ok(())),
        Err(fault) => (ToolUse::new(call, tool.info().effect, plain()), Err(fault)),
    }
}

fn preview(tool: &Tool, arguments: &str, cwd: &Path) -> Result<Preview, Refusal> {
    let not_blank = |key: &str, text: String| match text.trim() {
        "" => Err(format!("`{key}` is empty. Call again with it written out.")),
        _ => Ok(text),
    };
    match tool {
        Tool::Skill => {
            let SkillArgs { name, .. } = parse(arguments)?;
            Ok(Preview::new(ToolKind::Read, format!("Load skill {}", Error::quote(&name))))
        }
        Tool::Task => {
            let prompt = not_blank("prompt", parse::<TaskArgs>(arguments)?.prompt)?;
            let first_line = prompt.trim().chars().take_while(|c| *c != '\n');
            let start: String = first_line.take(TITLE_CHARS).collect();
            Ok(Preview::new(ToolKind::Think, format!("Task: {start}")))
        }
        Tool::ExitPlan => {
            let plan = not_blank("plan", parse::<PlanArgs>(arguments)?.plan)?;
            Ok(Preview::new(ToolKind::SwitchMode, "Carry out this plan").detail(plan))
        }
        Tool::Client(info, _) => Ok(Preview::new(ToolKind::Other, info.name())),
        Tool::External(tool) => catch_unwind(AssertUnwindSafe(|| tool.preview(arguments, cwd)))
            .unwrap_or_else(|_| Err("The tool crashed on these arguments.".to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        fixtures::{fake_tool, id},
        tools::normalise_call,
    };

    fn described(tool: Option<&Tool>, arguments: &str) -> (ToolUse, Result<(), Refusal>) {
        describe(
            tool,
            &normalise_call(id("call"), "name", arguments.to_owned()),
            Path::new("/project"),
        )
    }

    #[test]
    fn each_kind_of_tool_has_its_preview() {
        let read = Tool::External(fake_tool("read", Effect::Read));
        let long = format!(r#"{{"prompt":"{}"}}"#, "é".repeat(81));
        let cases = [
            (
                Some(&Tool::Skill),
                r#"{"name":"tidy"}"#,
                Preview::new(ToolKind::Read, "Load skill \"tidy\""),
            ),
            (
                Some(&Tool::Task),
                r#"{"prompt":"\nLook.\nReport."}"#,
                Preview::new(ToolKind::Think, "Task: Look."),
            ),
            (
                Some(&Tool::Task),
                &long,
                Preview::new(ToolKind::Think, format!("Task: {}", "é".repeat(80))),
            ),
            (
                Some(&Tool::ExitPlan),
                r#"{"plan":"Paint."}"#,
                Preview::new(ToolKind::SwitchMode, "Carry out this plan").detail("Paint."),
            ),
            (Some(&read), "{}", Preview::new(ToolKind::Read, "Run read")),
            (None, "{}", Preview::new(ToolKind::Other, "name")),
        ];
        for (tool, arguments, expected) in cases {
            let (shown, fits) = described(tool, arguments);
            assert_eq!((shown.preview, fits), (expected, Ok(())));
        }
    }

    #[test]
    fn bad_arguments_are_explained_and_the_call_is_still_shown() {
        let read = Tool::External(fake_tool("read", Effect::Read));
        let cases = [
            (&Tool::Skill, "{}", "do not fit the tool's schema"),
            (&Tool::Task, r#"{"prompt":" "}"#, "`prompt` is empty"),
            (&Tool::ExitPlan, r#"{"plan":""}"#, "`plan` is empty"),
            (&read, r#"{"path":"#, "not one valid JSON object"),
            (&read, r#"{"panic":true}"#, "crashed"),
        ];
        for (tool, arguments, expected) in cases {
            let (shown, fits) = described(Some(tool), arguments);
            assert_eq!(shown.preview.title, "name");
            assert!(
                fits.as_ref().is_err_and(|why| why.contains(expected)),
                "{arguments}: {fits:?}"
            );
        }
    }
}
