//! Carries plugins' files and a tenant's skills between the homes of nodes, through their store.
//!
//! On a store that only one machine uses, nothing here does any work.

use std::sync::Arc;

use futures_util::FutureExt;
use onbook_protocol::{CatalogState, Error, ErrorCode, Hash, Library, Plugin, Result, Severity};

use super::sweeper;
use crate::{
    ports::{Bundle, BundleFiles},
    realm::Realm,
};

pub struct Carrier<'a> {
    realm: &'a Arc<Realm>,
    bundles: &'a dyn BundleFiles,
}

impl<'a> Carrier<'a> {
    /// `None` unless machines share the store, and this one has a home.
    pub fn of(realm: &'a Arc<Realm>) -> Option<Self> {
        realm.host.store.cluster()?;
        Some(Self { realm, bundles: realm.host.files.bundles()? })
    }

    /// Stores the files of a plugin that has just been copied.
    pub async fn send(&self, plugin: &Plugin) -> Result<()> {
        let Some(copy) = &plugin.copy else { return Ok(()) };
        let parcel = self.realm.file_io(self.bundles.pack_copy(self.realm.tenant(), copy)).await?;
        self.shelve(plugin.content, &parcel).await
    }

    /// This node's own tenant files, stored and ready for a catalog, if they were edited since it
    /// last shared them. Files that it lacks, or that others have replaced since, are no news.
    pub async fn news(&self) -> Result<Option<Library>> {
        let (own, parcel) = self.own().await?;
        let shared = self.realm.file_io(self.bundles.last_shared(self.realm.tenant())).await?;
        if version(&own) == shared.unwrap_or_else(|| version(&Library::default())) {
            return Ok(None);
        }
        self.offer(own, parcel).await.map(Some)
    }

    /// This node's own tenant files, stored and ready for the tenant's first catalog.
    pub async fn first(&self) -> Result<Library> {
        let (own, parcel) = self.own().await?;
        self.offer(own, parcel).await
    }

    /// Notes whether the `stored` tenant files are this node's own. It loads them either way.
    pub async fn compare(&self, stored: &Library) {
        match self.own().await {
            Ok((own, _)) if own == Library::default() => {}
            Ok((own, _)) if own == *stored => self.note_shared(stored).await,
            _ => tracing::warn!(
                tenant = %self.realm.tenant(),
                "this node's tenant files differ from the stored ones, which are in use"
            ),
        }
    }

    pub async fn note_shared(&self, files: &Library) {
        let noting = self.bundles.set_last_shared(self.realm.tenant(), version(files));
        if let Err(error) = self.realm.file_io(noting).await {
            tracing::warn!(%error, "a reload on this node may store its tenant files again");
        }
    }

    /// Unpacks the copies that a catalog names and this home lacks.
    pub async fn fill(&self, state: &CatalogState) -> Result<()> {
        let (realm, tenant) = (self.realm, self.realm.tenant());
        let plugins = state.plugins.iter().filter_map(|it| Some((it.copy.clone()?, it.content)));
        let skills = state.tenant.files.map(|content| (Bundle::skills_copy(content), content));
        for (copy, content) in plugins.chain(skills).collect::<Vec<_>>() {
            if realm.file_io(self.bundles.has_copy(tenant, &copy)).await? {
                continue;
            }
            let filling = async {
                let parcel = self.fetch(content).await?;
                realm.file_io(self.bundles.unpack(tenant, &copy, parcel)).await
            };
            match filling.await {
                // To refuse the catalog would also refuse the mutation that mends it.
                Err(error) if error.code() == ErrorCode::Damaged => {
                    tracing::error!(%tenant, copy, %error, "files are missing on this node");
                }
                filled => filled?,
            }
        }
        Ok(())
    }

    /// Starts to delete from this home what other nodes' mutations have left without a use, even
    /// while this node was down.
    pub fn tidy(&self, before: &CatalogState) {
        let (realm, now) = (self.realm.clone(), self.realm.catalog());
        let unused = sweeper::unused(&realm, before.plugins.iter());
        let mut removed: Vec<_> = before.plugins.iter().map(|it| it.id.clone()).collect();
        removed.retain(|id| now.state.plugins.iter().all(|it| it.id != *id));
        actix::spawn(async move {
            for id in removed {
                let discarding = realm.host.files.discard_data(realm.tenant(), &id);
                let _ = realm.file_io(discarding.map(Ok)).await;
            }
            sweeper::discard(realm.clone(), unused).await;
            sweeper::sweep(&realm).await;
        });
    }

    async fn own(&self) -> Result<(Library, Option<Bundle>)> {
        let own = tenant_files(self.realm).await?.unwrap_or_default();
        if own.skills.is_empty() {
            return Ok((own, None));
        }
        let parcel =
            self.realm.file_io(self.bundles.pack_skills(self.realm.tenant(), &own)).await?;
        Ok((Library { files: Some(parcel.hash()), ..own }, Some(parcel)))
    }

    async fn offer(&self, own: Library, parcel: Option<Bundle>) -> Result<Library> {
        if let Some((content, parcel)) = own.files.zip(parcel) {
            self.shelve(content, &parcel).await?;
        }
        Ok(own)
    }

    async fn shelve(&self, content: Hash, parcel: &Bundle) -> Result<()> {
        for (key, body) in parcel.documents(content) {
            self.realm.archive.shelve_text(Bundle::COLLECTION, key, body).await?;
        }
        Ok(())
    }

    async fn fetch(&self, content: Hash) -> Result<Bundle> {
        let archive = &self.realm.archive;
        let damaged = || {
            let advice = "remove the plugin and install it again, or edit the skill and reload";
            Error::new(ErrorCode::Damaged, format!("their stored copy is damaged; {advice}"))
        };
        let list = archive.parts_of(content).await?;
        let mut whole = String::new();
        for hash in list.ok_or_else(damaged)?.split(' ') {
            let part = archive.shelved_text(Bundle::COLLECTION, hash).await?;
            let is_sound = |part: &String| Hash::of(part.as_bytes()).to_string() == hash;
            whole += &part.filter(is_sound).ok_or_else(damaged)?;
        }
        Ok(Bundle(whole))
    }
}

fn version(files: &Library) -> Hash {
    Hash::of(&serde_json::to_vec(files).unwrap_or_default())
}

/// The tenant's own files. One that would change every prompt must be readable.
pub async fn tenant_files(realm: &Realm) -> Result<Option<Library>> {
    let library = realm.file_io(realm.host.files.read_tenant(realm.tenant())).await?;
    let mut found = library.iter().flat_map(|library| &library.diagnostics);
    match found.find(|diagnostic| diagnostic.severity == Severity::Error) {
        Some(error) => Err(Error::new(ErrorCode::FileUnavailable, error.to_string())),
        None => Ok(library),
    }
}
