//! Reads the JSON that the store is given.

use std::collections::BTreeMap;

use onbook_protocol::{CatalogState, Entry, Hash, HoldsText, Rebinding, Record, Text};
use serde::de::DeserializeOwned;

/// Keeps one tenant's large texts, which records refer to by hash.
#[derive(Default)]
pub struct Decoder {
    texts: BTreeMap<Hash, Text>,
}

impl Decoder {
    pub fn add_texts(&mut self, texts: &[Text]) {
        self.texts.extend(texts.iter().map(|text| (text.hash(), text.clone())));
    }

    pub fn catalog(&self, json: &str) -> CatalogState {
        self.parse::<Entry<CatalogState>>(json).data
    }

    pub fn record(&self, json: &str) -> Record {
        match self.parse::<Entry>(json).data {
            Record::BindingUpdated { agent, binding: Rebinding::Shared(json) } => {
                Record::BindingUpdated { agent, binding: self.parse(&json) }
            }
            other => other,
        }
    }

    fn parse<T: DeserializeOwned + HoldsText>(&self, json: &str) -> T {
        let mut data: T = serde_json::from_str(json).expect("the store is given JSON");
        data.visit_text(&mut |text| {
            if text.is_reference() {
                *text = self.texts[&text.hash()].clone();
            }
        });
        data
    }
}
