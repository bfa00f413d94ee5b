//! One tenant's session listings, with the indexes that a list query needs.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    path::PathBuf,
};

use onbook_actors::ports::{ListQuery, StoredListing};
use onbook_protocol::SessionId;

#[derive(Default)]
pub struct Listings {
    by_id: BTreeMap<SessionId, StoredListing>,
    by_time: BTreeMap<ListingIndex, BTreeSet<(i64, SessionId)>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum ListingIndex {
    All,
    User(String),
    Cwd(PathBuf),
}

impl Listings {
    pub fn get(&self, id: &SessionId) -> Option<String> {
        Some(self.by_id.get(id)?.body.clone())
    }

    pub fn list(&self, query: ListQuery) -> Vec<String> {
        let ListQuery { after, limit, user, cwd, search } = query;
        let index = user
            .map(ListingIndex::User)
            .or(cwd.clone().map(ListingIndex::Cwd))
            .unwrap_or(ListingIndex::All);
        let Some(ids) = self.by_time.get(&index) else { return Vec::new() };
        let ids = ids.range((Bound::Unbounded, after.map_or(Bound::Unbounded, Bound::Excluded)));
        let wanted = (ids.rev().filter_map(|(_, id)| self.by_id.get(id)))
            .filter(|listing| cwd.as_ref().is_none_or(|cwd| listing.cwd == *cwd))
            .filter(|listing| search.as_ref().is_none_or(|part| listing.title.contains(part)));
        wanted.take(limit).map(|listing| listing.body.clone()).collect()
    }

    pub fn ids_of(&self, user: &str) -> Vec<SessionId> {
        let ids = self.by_time.get(&ListingIndex::User(user.to_owned()));
        ids.into_iter().flatten().map(|(_, id)| id.clone()).collect()
    }

    /// The times and ids after `after`, oldest first.
    pub fn oldest_first(
        &self,
        after: Option<(i64, SessionId)>,
    ) -> impl Iterator<Item = &(i64, SessionId)> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_time
            .get(&ListingIndex::All)
            .map(|all| all.range((from, Bound::Unbounded)))
            .into_iter()
            .flatten()
    }

    pub fn put(&mut self, id: &SessionId, listing: StoredListing) {
        self.remove(id);
        for index in indexes(&listing) {
            self.by_time.entry(index).or_default().insert((listing.updated_ms, id.clone()));
        }
        self.by_id.insert(id.clone(), listing);
    }

    pub fn remove(&mut self, id: &SessionId) {
        let Some(listing) = self.by_id.remove(id) else { return };
        for index in indexes(&listing) {
            let Some(ids) = self.by_time.get_mut(&index) else { continue };
            ids.remove(&(listing.updated_ms, id.clone()));
            if ids.is_empty() {
                self.by_time.remove(&index);
            }
        }
    }
}

fn indexes(listing: &StoredListing) -> impl Iterator<Item = ListingIndex> {
    let always = [ListingIndex::All, ListingIndex::Cwd(listing.cwd.clone())];
    always.into_iter().chain(listing.user.clone().map(ListingIndex::User))
}
