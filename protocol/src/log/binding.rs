//! What an agent is told before its history.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{
    conversation::tool::{ToolFilter, ToolSet},
    ids::Generation,
    text::{Hash, HoldsText, Text},
    time::Moment,
};

/// An agent's system prompt and tools, with what they were made from. It is one record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub profile: Text,
    pub prompt: SystemPrompt,
    pub tools: ToolSet,
    #[serde(default, skip_serializing_if = "ToolFilter::passes_all")]
    pub filter: ToolFilter,
    /// The skills that plugins start every session with. A reminder carries them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<Text>,
    /// A fingerprint of each plugin block, of the skills listing and of the profiles in `tools`.
    pub sections: Text,
    /// The model that the profile asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Text>,
    /// The time of the agent's first render, which every later render uses too.
    pub anchor: Moment,
    /// The newest catalog for which this binding is known to be right.
    pub catalog: CatalogVersion,
}

impl Binding {
    /// Whether an agent would work the same with either.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.prompt, &self.tools, &self.filter, &self.opening, &self.model)
            == (&other.prompt, &other.tools, &other.filter, &other.opening, &other.model)
    }
}

/// A new binding, as it is stored. Every live session stores one when a plugin changes, and then
/// most of it is as it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rebinding {
    Whole(Box<Binding>),
    /// The binding before, with these texts at these places of its prompt.
    Amended {
        texts: Vec<(usize, Text)>,
        sections: Text,
        catalog: CatalogVersion,
    },
    /// The JSON of an amendment. Like a text's reference, it is only for the way to and from a store.
    Shared(Text),
}

impl Rebinding {
    pub fn between(old: &Binding, new: Binding) -> Self {
        let (before, after) = (&old.prompt.0, &new.prompt.0);
        let same_sources = before.iter().map(|it| it.0).eq(after.iter().map(|it| it.0));
        let Binding {
            profile,
            tools,
            filter,
            opening,
            model,
            anchor,
            prompt: _,
            sections: _,
            catalog: _,
        } = old;
        let same_frame = (profile, tools, filter, opening, model, anchor)
            == (&new.profile, &new.tools, &new.filter, &new.opening, &new.model, &new.anchor);
        if !(same_sources && same_frame) {
            return Self::Whole(new.into());
        }
        let texts = new.prompt.0.into_iter().map(|Segment(_, text)| text).enumerate();
        let texts = texts.filter(|(at, text)| *text != before[*at].1).collect();
        Self::Amended { texts, sections: new.sections, catalog: new.catalog }
    }

    /// `None` if it was not made for this binding.
    pub fn apply(self, binding: &mut Binding) -> Option<()> {
        match self {
            Self::Whole(whole) => *binding = *whole,
            Self::Amended { texts, sections, catalog } => {
                for (at, text) in texts {
                    binding.prompt.0.get_mut(at)?.1 = text;
                }
                (binding.sections, binding.catalog) = (sections, catalog);
            }
            Self::Shared(_) => return None,
        }
        Some(())
    }
}

/// Names a catalog. Generations give the order; equal hashes give equal prompts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogVersion {
    pub generation: Generation,
    pub hash: Hash,
}

/// A system prompt in pieces, so that agents share what they have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SystemPrompt(pub Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment(pub SegmentSource, pub Text);

/// Where a piece of a system prompt came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentSource {
    Builtin,
    Template,
    AgentsMd,
    Skills,
    Plugins,
}

impl SystemPrompt {
    pub fn texts(&self) -> impl Iterator<Item = &Text> {
        self.0.iter().map(|Segment(_, text)| text)
    }

    /// The first piece from `source`.
    pub fn from_source(&self, source: SegmentSource) -> Option<&Text> {
        self.0.iter().find(|segment| segment.0 == source).map(|Segment(_, text)| text)
    }

    pub fn len(&self) -> usize {
        self.texts().map(|text| text.len()).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.texts().flat_map(|text| text.bytes())
    }
}

/// Prompts are equal if the model cannot tell them apart, however they are cut.
impl PartialEq for SystemPrompt {
    fn eq(&self, other: &Self) -> bool {
        let same_cuts =
            self.texts().map(|text| text.len()).eq(other.texts().map(|text| text.len()));
        if same_cuts {
            return self.texts().eq(other.texts());
        }
        self.len() == other.len() && self.bytes().eq(other.bytes())
    }
}

impl fmt::Display for SystemPrompt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.texts().try_for_each(|text| f.write_str(text))
    }
}

impl HoldsText for Binding {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        self.prompt.0.iter_mut().for_each(|Segment(_, text)| visit(text));
        self.tools.visit_text(visit);
        self.opening.visit_text(visit);
        visit(&mut self.sections);
    }
}

impl HoldsText for Rebinding {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        match self {
            Self::Whole(binding) => binding.visit_text(visit),
            Self::Amended { texts, sections, .. } => {
                texts.iter_mut().for_each(|(_, text)| visit(text));
                visit(sections);
            }
            Self::Shared(json) => visit(json),
        }
    }
}
