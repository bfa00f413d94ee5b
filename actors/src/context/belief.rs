//! Reads a request back: what would a model that got it believe?

use std::collections::BTreeSet;

use onbook_protocol::{Body, SegmentSource, Topic};

use super::plugin_delta::NEW_SKILLS;
use crate::{
    ports::Request,
    prompt::{Fingerprints, SKILLS_KEY, TASK_KEY, plugin_blocks, skill_names},
};

#[derive(Debug)]
pub struct Belief<'a> {
    pub mode: &'a str,
    pub plugins: BTreeSet<&'a str>,
    pub skills: Vec<&'a str>,
}

impl<'a> Belief<'a> {
    pub fn of(request: &Request<'a>) -> Self {
        let system = |source| request.system.from_source(source).map_or("", |text| text);
        let latest_first = |topic: Topic| {
            request.messages.iter().rev().filter_map(move |message| match &message.body {
                Body::Reminder(reminder) if reminder.topic == topic => Some(reminder),
                _ => None,
            })
        };
        let state = |topic| latest_first(topic).next().map(|reminder| reminder.state.as_str());

        let mut plugins: BTreeSet<_> =
            plugin_blocks(system(SegmentSource::Plugins)).map(|(id, _)| id).collect();
        let mut listing = system(SegmentSource::Skills);
        for (key, print) in Fingerprints::parse(state(Topic::Plugins).unwrap_or("")).0 {
            match (key, print) {
                (SKILLS_KEY, Fingerprints::ABSENT) => listing = "",
                (SKILLS_KEY, _) => {
                    let newest =
                        latest_first(Topic::Plugins).find_map(|r| r.text.split_once(NEW_SKILLS));
                    listing = newest.map_or("", |(_, listing)| listing);
                }
                (TASK_KEY, _) => {}
                (id, Fingerprints::ABSENT) => _ = plugins.remove(id),
                (id, _) => _ = plugins.insert(id),
            }
        }
        let mode = state(Topic::Mode).unwrap_or("default");
        Self { mode, plugins, skills: skill_names(listing).collect() }
    }
}
