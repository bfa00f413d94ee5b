//! A plugin change amends the bindings of thousands of sessions in the same way. Stored as a text,
//! that amendment is written once, and each session's record only names it.

use onbook_protocol::{Entry, Rebinding, Record, Result, Text};

use super::codec::{self, damaged};

/// Sets the record's amendment aside in `texts`, if it has one. Its own large texts must be
/// references already.
pub fn fold(record: &mut Record, texts: &mut Vec<Text>) -> Result<()> {
    if let Record::BindingUpdated { binding: binding @ Rebinding::Amended { .. }, .. } = record {
        let json = Text::from(codec::to_json(binding)?);
        *binding = Rebinding::Shared(Text::reference(json.hash()));
        texts.push(json);
    }
    Ok(())
}

/// Reads the amendments back, once their texts are in place. They may hold references in turn.
pub fn unfold(entries: &mut [Entry]) -> Result<()> {
    for entry in entries {
        if let Record::BindingUpdated { binding, .. } = &mut entry.data
            && let Rebinding::Shared(json) = binding
        {
            let unreadable =
                |error| damaged(format!("text {} is no binding ({error})", json.hash()));
            *binding = serde_json::from_str(json).map_err(unreadable)?;
        }
    }
    Ok(())
}
