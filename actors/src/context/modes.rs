//! The built-in modes, and the text of a switch between modes.

use onbook_protocol::{Effect, Mode, ModeId};

const PLAN_ENTER: &str = "You are in plan mode. Do not change anything: no edits, no commands \
    with side effects. Read and explore as much as you need, ask about what is unclear, and work \
    out a plan. This outranks any other instruction to make changes.";
const PLAN_LEAVE: &str = "Plan mode has ended. You may now make changes and carry out the plan.";

/// `default` and `plan`.
pub fn builtin_modes() -> Vec<Mode> {
    let mode = |id, name| Mode::new(id, name).expect("the built-in ids are valid");
    vec![
        mode("default", "Default"),
        mode("plan", "Plan").on_enter(PLAN_ENTER).on_leave(PLAN_LEAVE).allow([Effect::Read]),
    ]
}

/// Names the mode in force, then ends those that were `left` and begins it. A mode that the host
/// no longer defines has no text of its own.
pub fn switch_text(modes: &[Mode], left: &[&str], entered: &ModeId) -> String {
    let ended = modes.iter().filter(|mode| mode.id != *entered && left.contains(&mode.id.as_str()));
    let begun = modes.iter().filter(|mode| mode.id == *entered);
    let texts = ended.map(|mode| &mode.leave).chain(begun.map(|mode| &mode.enter));
    let texts = texts.map(|text| text.trim()).filter(|text| !text.is_empty());
    texts.fold(format!("Mode: {entered}"), |all, text| all + "\n" + text)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::id;

    #[test]
    fn a_switch_has_the_old_modes_leave_text_and_the_new_ones_enter_text() {
        let mode = |id: &str| {
            Mode::new(id, id)
                .unwrap()
                .on_enter(format!("Enter {id}. "))
                .on_leave(format!("Leave {id}."))
        };
        let modes = [Mode::new("default", "Default").unwrap(), mode("a"), mode("b")];
        let cases: [(&[&str], _, _); 6] = [
            (&["default"], "a", "Mode: a\nEnter a."),
            (&["a"], "default", "Mode: default\nLeave a."),
            (&["b", "b"], "a", "Mode: a\nLeave b.\nEnter a."),
            (&["b", "a"], "a", "Mode: a\nLeave b.\nEnter a."),
            (&["a", "b"], "default", "Mode: default\nLeave a.\nLeave b."),
            (&["gone"], "also-gone", "Mode: also-gone"),
        ];
        for (left, entered, expected) in cases {
            assert_eq!(switch_text(&modes, left, &id(entered)), expected);
        }
    }
}
