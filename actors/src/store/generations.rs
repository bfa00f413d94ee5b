//! Keeps earlier generations of a catalog.
//!
//! Each is stored as a text that says how it differs from the generation after it. The catalog names
//! those texts, so keeping a generation commits with the change that replaces it.

use std::collections::BTreeMap;

use onbook_protocol::{
    CatalogState, Error, ErrorCode, Generation, KeptGeneration, Library, Plugin, PluginFiles,
    PluginId, Result, Text,
};
use serde::{Deserialize, Serialize};

use super::{
    codec::{self, damaged, unstorable},
    tenant_store::TenantStore,
    versions,
};

/// A generation, given the one after it.
#[derive(Serialize, Deserialize)]
struct GenerationDifference {
    plugins: Vec<EarlierPlugin>,
    /// `None` if the tenant's files were the same.
    tenant: Option<Library>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EarlierPlugin {
    Same(PluginId),
    Other(Box<Plugin>),
}

/// Makes `next` keep `before`, which is this `generation`, and as many before that as make `limit`
/// generations in all. Returns the text that must be stored with it.
pub(super) fn keep(
    next: &mut CatalogState,
    before: &CatalogState,
    generation: Generation,
    limit: usize,
) -> Result<Option<Text>> {
    let later = by_id(&next.plugins);
    let mut plugins = Vec::new();
    let mut replaced_files = Vec::new();
    for plugin in &before.plugins {
        let successor = later.get(&plugin.id).copied();
        if successor.map(PluginFiles::from) != Some(plugin.into()) {
            replaced_files.push(plugin.into());
        }
        plugins.push(match successor == Some(plugin) {
            true => EarlierPlugin::Same(plugin.id.clone()),
            false => EarlierPlugin::Other(plugin.clone().into()),
        });
    }
    let tenant = (before.tenant != next.tenant).then(|| before.tenant.clone());
    let entry = codec::entry(0, GenerationDifference { plugins, tenant });
    let text = Text::from(serde_json::to_string(&entry).map_err(unstorable)?);

    let mut kept = before.past.kept.clone();
    kept.push(KeptGeneration {
        generation,
        committed_ms: before.past.committed_ms,
        difference: text.hash(),
        plugins: replaced_files,
        skills: before.tenant.files.filter(|files| Some(*files) != next.tenant.files),
    });
    kept.drain(..(kept.len() + 1).saturating_sub(limit.max(1)));
    next.past.kept = kept;
    Ok((limit > 1).then_some(text))
}

/// When a generation was committed. The error says which are kept, given the `newest` and its `state`.
pub fn committed_ms(state: &CatalogState, newest: Generation, wanted: Generation) -> Result<i64> {
    let kept = &state.past.kept;
    if wanted == newest {
        return Ok(state.past.committed_ms);
    }
    if let Some(found) = kept.iter().find(|it| it.generation == wanted) {
        return Ok(found.committed_ms);
    }
    let (oldest, oldest_ms) = kept
        .first()
        .map_or((newest, state.past.committed_ms), |it| (it.generation, it.committed_ms));
    let cause = match oldest_ms {
        _ if wanted > newest => "has not been made yet",
        0 => "is from an earlier release of Onbook, which kept none",
        _ => "is no longer kept",
    };
    let range = match oldest == newest {
        true => format!("only generation {newest} is kept"),
        false => format!("generations {oldest} to {newest} are kept"),
    };
    Err(Error::new(ErrorCode::GenerationNotFound, format!("generation {wanted} {cause}; {range}")))
}

/// The plugins and tenant files of the generation `wanted`, given the `newest` and its `state`. On the
/// way there, `visit` gets those of each later generation, newest first.
pub async fn read(
    store: &TenantStore,
    state: &CatalogState,
    newest: Generation,
    wanted: Generation,
    mut visit: impl FnMut(&CatalogState),
) -> Result<CatalogState> {
    committed_ms(state, newest, wanted)?;
    let mut found = CatalogState { past: Default::default(), ..state.clone() };
    for kept in state.past.kept.iter().rev().take_while(|it| it.generation >= wanted) {
        visit(&found);
        let what = format!("generation {}", kept.generation);
        let mut text = Text::reference(kept.difference);
        if let Err(error) = store.resolve(&mut text, &what).await {
            if error.code() == ErrorCode::Damaged {
                check_still_kept(store, kept, wanted).await?;
            }
            return Err(error);
        }
        found = earlier(found, &text, &what)?;
    }
    Ok(found)
}

/// The text of a generation is freed once a later change has dropped that generation. That is no damage.
async fn check_still_kept(
    store: &TenantStore,
    kept: &KeptGeneration,
    wanted: Generation,
) -> Result<()> {
    let (id, state) = store.catalog().await?;
    committed_ms(&state, id.generation, wanted)?;
    if !state.past.kept.contains(kept) {
        return Err(Error::new(ErrorCode::Busy, "the plugins have changed meanwhile; try again"));
    }
    Ok(())
}

fn earlier(later: CatalogState, difference: &str, what: &str) -> Result<CatalogState> {
    let unreadable = |cause: String| damaged(format!("{what} cannot be read ({cause})"));
    let parsed = versions::parse::<GenerationDifference>(difference, what)?;
    let difference = parsed.map_err(|cause| unreadable(cause.to_string()))?.data;
    let known = by_id(&later.plugins);
    let restore = |plugin| match plugin {
        EarlierPlugin::Other(plugin) => Ok(*plugin),
        EarlierPlugin::Same(id) => {
            known.get(&id).copied().cloned().ok_or_else(|| unreadable(format!("it lacks {id}")))
        }
    };
    let plugins = difference.plugins.into_iter().map(restore).collect::<Result<_>>()?;
    Ok(CatalogState { plugins, tenant: difference.tenant.unwrap_or(later.tenant), ..later })
}

fn by_id(plugins: &[Plugin]) -> BTreeMap<&PluginId, &Plugin> {
    plugins.iter().map(|plugin| (&plugin.id, plugin)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::plugin;

    fn catalog(plugins: &[(&str, &str)]) -> CatalogState {
        let copied =
            |&(id, text): &(&str, &str)| Plugin { copy: Some(text.into()), ..plugin(id, text) };
        CatalogState { plugins: plugins.iter().map(copied).collect(), ..CatalogState::default() }
    }

    #[test]
    fn a_difference_gives_the_earlier_generation_back_and_leaves_out_what_stayed() {
        let before = catalog(&[("a", "removed"), ("b", "unchanged"), ("c", "old")]);
        let mut next = catalog(&[("b", "unchanged"), ("c", "new"), ("d", "added")]);
        next.tenant.instructions = Some("Added.".into());
        let text = keep(&mut next, &before, 1, 50).unwrap().unwrap();
        assert!(!text.contains("unchanged"), "{text}");
        next.past = Default::default();
        assert_eq!(earlier(next, &text, "it"), Ok(before));
    }

    #[test]
    fn only_the_last_generations_and_their_copies_are_kept() {
        for (limit, expected) in [(0, "v5"), (1, "v5"), (3, "v3 v4 v5"), (50, "v1 v2 v3 v4 v5")] {
            let mut state = CatalogState::default();
            for generation in 1..=5 {
                let mut next = catalog(&[("a", &format!("v{generation}"))]);
                keep(&mut next, &state, generation - 1, limit).unwrap();
                state = next;
            }
            assert_eq!(Vec::from_iter(state.copies().into_keys()).join(" "), expected);
        }
    }

    #[test]
    fn the_error_for_another_generation_says_which_are_kept() {
        let of_format_1 = catalog(&[]);
        let mut before = catalog(&[]);
        before.past.committed_ms = 1;
        let mut state = catalog(&[]);
        keep(&mut state, &before, 6, 50).unwrap();
        let cases = [
            (&state, 5, "generation 5 is no longer kept; generations 6 to 7 are kept"),
            (&state, 8, "generation 8 has not been made yet; generations 6 to 7 are kept"),
            (
                &of_format_1,
                6,
                "generation 6 is from an earlier release of Onbook, which kept none; only generation 7 is kept",
            ),
        ];
        for (state, wanted, expected) in cases {
            assert_eq!(committed_ms(state, 7, wanted).unwrap_err().to_string(), expected);
        }
        assert_eq!(committed_ms(&state, 7, 6), Ok(1));
    }
}
