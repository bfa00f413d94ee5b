//! An agent's system prompt and tools.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::fingerprints::Fingerprints;
use crate::{
    catalog::{past::LastRollbacks, state::Profile},
    encoded::Encoded,
    ids::Generation,
    message::tool_set::{ToolFilter, ToolSet},
    model_settings::ModelSettings,
    text::{Hash, HoldsText, Text},
    time::Moment,
};

/// An agent's system prompt and tools, with what they were made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub profile: Text,
    pub prompt: SystemPrompt,
    pub tools: Encoded<ToolSet>,
    #[serde(default, skip_serializing_if = "ToolFilter::allows_all")]
    pub filter: ToolFilter,
    /// The skills that plugins start every session with. A reminder carries them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub opening: Option<Text>,
    pub sections: Encoded<Fingerprints>,
    /// The model that the profile asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<Text>,
    /// The settings that the profile asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<Arc<ModelSettings>>,
    /// The profile itself, if it is a project's. It is used if its file becomes unreadable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project_profile: Option<Arc<Profile>>,
    /// The time of the agent's first render, which every later render uses too.
    #[serde(rename = "anchor")]
    pub first_rendered_at: Moment,
    /// The newest catalog for which this binding is known to be right.
    pub catalog: CatalogVersion,
    /// The rollbacks that it has followed.
    #[serde(default, skip_serializing_if = "LastRollbacks::is_empty")]
    pub rollbacks: LastRollbacks,
}

impl Binding {
    /// Whether an agent would work the same with either.
    pub fn works_like(&self, other: &Self) -> bool {
        (&self.prompt, &self.tools, &self.filter, &self.opening, &self.model)
            == (&other.prompt, &other.tools, &other.filter, &other.opening, &other.model)
            && (&self.profile, &self.project_profile) == (&other.profile, &other.project_profile)
            && self.settings == other.settings
    }
}

/// A new binding, as it is stored. A plugin change makes every live session store one, and most of
/// it is usually unchanged.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rebinding {
    Whole(Arc<Binding>),
    /// The previous binding, with new texts for the segments at these indexes.
    Amended {
        texts: Vec<(usize, Text)>,
        sections: Encoded<Fingerprints>,
        catalog: CatalogVersion,
        #[serde(default, skip_serializing_if = "LastRollbacks::is_empty")]
        rollbacks: LastRollbacks,
    },
    /// The JSON of an amendment, which the store keeps once for all sessions. Only the codec
    /// sees this.
    Shared(Text),
}

impl Rebinding {
    pub fn between(old: &Binding, new: Binding) -> Self {
        // No `..`, so that a new field cannot be left out of the comparison.
        let Binding {
            profile,
            prompt,
            tools,
            filter,
            opening,
            model,
            settings,
            project_profile,
            first_rendered_at,
            sections: _,
            catalog: _,
            rollbacks: _,
        } = old;
        let old_sources = prompt.0.iter().map(|segment| segment.0);
        let can_amend = old_sources.eq(new.prompt.0.iter().map(|segment| segment.0))
            && (profile, tools, filter) == (&new.profile, &new.tools, &new.filter)
            && (opening, model, first_rendered_at)
                == (&new.opening, &new.model, &new.first_rendered_at)
            && (settings, project_profile) == (&new.settings, &new.project_profile);
        if !can_amend {
            return Self::Whole(new.into());
        }
        let texts = new.prompt.0.into_iter().map(|Segment(_, text)| text).enumerate();
        let texts = texts.filter(|(index, text)| *text != old.prompt.0[*index].1).collect();
        Self::Amended {
            texts,
            sections: new.sections,
            catalog: new.catalog,
            rollbacks: new.rollbacks,
        }
    }

    /// `None` if it was not made for this binding.
    pub fn apply(self, binding: &mut Arc<Binding>) -> Option<()> {
        match self {
            Self::Whole(whole) => *binding = whole,
            Self::Amended { texts, sections, catalog, rollbacks } => {
                let binding = Arc::make_mut(binding);
                for (index, text) in texts {
                    binding.prompt.0.get_mut(index)?.1 = text;
                }
                binding.sections = sections;
                binding.catalog = catalog;
                binding.rollbacks = rollbacks;
            }
            Self::Shared(_) => return None,
        }
        Some(())
    }
}

/// The catalog that a binding was made from. Equal hashes give equal prompts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CatalogVersion {
    pub generation: Generation,
    pub hash: Hash,
}

/// A system prompt in segments, so that agents share what they have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SystemPrompt(pub Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment(pub SegmentSource, pub Text);

/// Where a piece of a system prompt came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SegmentSource {
    Instructions,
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

/// Prompts are equal if the model cannot tell them apart, however they are split.
impl PartialEq for SystemPrompt {
    fn eq(&self, other: &Self) -> bool {
        let same_lengths =
            self.texts().map(|text| text.len()).eq(other.texts().map(|text| text.len()));
        if same_lengths {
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

impl HoldsText for Arc<Binding> {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        let binding = Arc::make_mut(self);
        for Segment(_, text) in &mut binding.prompt.0 {
            visit(text);
        }
        binding.tools.visit_text(visit);
        binding.opening.visit_text(visit);
        if let Some(profile) = &mut binding.project_profile {
            visit(&mut Arc::make_mut(profile).template);
        }
        binding.sections.visit_text(visit);
    }
}

impl HoldsText for Rebinding {
    fn visit_text(&mut self, visit: &mut dyn FnMut(&mut Text)) {
        match self {
            Self::Whole(binding) => binding.visit_text(visit),
            Self::Amended { texts, sections, .. } => {
                for (_, text) in texts {
                    visit(text);
                }
                sections.visit_text(visit);
            }
            Self::Shared(json) => visit(json),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(texts: &[&str]) -> SystemPrompt {
        SystemPrompt(
            texts.iter().map(|text| Segment(SegmentSource::Template, (*text).into())).collect(),
        )
    }

    fn binding(texts: &[&str]) -> Binding {
        Binding {
            profile: "default".into(),
            prompt: prompt(texts),
            tools: Encoded::new(ToolSet::default()),
            filter: ToolFilter::default(),
            opening: None,
            sections: Encoded::new(Fingerprints::default()),
            model: None,
            settings: None,
            project_profile: None,
            first_rendered_at: Moment::default(),
            catalog: CatalogVersion::default(),
            rollbacks: LastRollbacks::default(),
        }
    }

    #[test]
    fn prompts_are_equal_however_they_are_split() {
        let cases: [(&[&str], _); 4] =
            [(&["ab", "c"], true), (&["a", "bc"], true), (&["ab", "d"], false), (&["ab"], false)];
        for (texts, is_equal) in cases {
            assert_eq!(prompt(texts) == prompt(&["ab", "c"]), is_equal, "{texts:?}");
        }
    }

    #[test]
    fn a_rebinding_stores_only_changed_texts_if_it_can_and_always_gives_the_new_binding() {
        let old = binding(&["kept", "old"]);
        let catalog = CatalogVersion { generation: 2, ..CatalogVersion::default() };
        let cases = [
            (Binding { catalog, ..binding(&["kept", "new"]) }, Some(vec![(1, "new".into())])),
            (binding(&["kept", "old", "added"]), None),
            (Binding { model: Some("fast".into()), ..old.clone() }, None),
            (Binding { opening: Some("Greet.".into()), ..old.clone() }, None),
            (Binding { project_profile: Some(Profile::new("a", "").into()), ..old.clone() }, None),
        ];
        for (new, expected) in cases {
            let rebinding = Rebinding::between(&old, new.clone());
            let amended = if let Rebinding::Amended { texts, .. } = &rebinding {
                Some(texts.clone())
            } else {
                None
            };
            assert_eq!(amended, expected);
            let mut applied = Arc::new(old.clone());
            rebinding.apply(&mut applied).unwrap();
            assert_eq!(*applied, new);
        }
    }

    #[test]
    fn an_amendment_does_not_apply_to_a_binding_without_its_segment() {
        let amendment = Rebinding::between(&binding(&["a", "b"]), binding(&["a", "c"]));
        assert_eq!(amendment.apply(&mut binding(&["a"]).into()), None);
    }
}
