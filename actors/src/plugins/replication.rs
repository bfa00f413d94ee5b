//! Copies plugins' files and a tenant's skills between the homes of nodes, through their store.

use std::collections::BTreeMap;

use onbook_protocol::{
    CatalogState, Diagnostic, Error, ErrorCode, FileVersions, Hash, Library, Plugin, Result,
    Severity,
};

use super::{
    prepare::ReadPurpose,
    tenant_files::{
        FilesRead, SharedFiles, TenantFilesEdit, differing, keep_unreadable,
        versions_without_skills,
    },
};
use crate::{
    ports::{Bundle, BundleFiles},
    store::versions::shared_note_in_format_1,
    tenant::TenantDeps,
};

/// This node's tenant files.
struct OwnFiles {
    /// With the stored version in place of each agent file that cannot be read.
    files: SharedFiles,
    /// Only these may be noted as this node's. A stand-in may be another node's version, which
    /// deleting the broken file here must not delete.
    readable: FileVersions,
}

pub struct Replicator<'a> {
    tenant: &'a TenantDeps,
    files: &'a dyn BundleFiles,
    purpose: ReadPurpose,
}

impl<'a> Replicator<'a> {
    /// `None` unless several machines share the store, and this one has a home.
    pub fn new(tenant: &'a TenantDeps) -> Option<Self> {
        tenant.runtime.store.cluster()?;
        Some(Self { tenant, files: tenant.runtime.files.bundles()?, purpose: ReadPurpose::Commit })
    }

    /// For a plan, it works out which tenant files it would share, and stores none.
    pub fn with_purpose(self, purpose: ReadPurpose) -> Self {
        Self { purpose, ..self }
    }

    /// Stores the files of a plugin that has just been copied into this home.
    pub async fn share_plugin(&self, plugin: &Plugin) -> Result<()> {
        let Some(copy) = &plugin.copy else { return Ok(()) };
        let bundle = self.tenant.file_io(self.files.pack_copy(self.tenant.id(), copy)).await?;
        self.tenant.store.put_bundle(plugin.content, &bundle).await
    }

    /// Stores this node's own tenant files, to take the place of all the `stored` ones.
    pub async fn share_all(&self, stored: &Library) -> Result<TenantFilesEdit> {
        let OwnFiles { files, readable } = self.own_files(stored).await?;
        let diagnostics = files.library.diagnostics.clone();
        let library = self.share(files).await?;
        Ok(TenantFilesEdit { library, read: FilesRead::InHome(readable), diagnostics })
    }

    /// Stores the edits that this node's files have had since it last shared them, merged into the
    /// `stored` files.
    pub async fn share_edits(&self, stored: &Library) -> Result<TenantFilesEdit> {
        let OwnFiles { files: own, readable } = self.own_files(stored).await?;
        let mut own_versions = own.versions();
        let theirs = self.stored_files(stored).await?;
        let before = theirs.versions();
        let mut last = self.last_shared(&own, &theirs).await?;
        // The store has lost the skills' files, so this node's take their place.
        if stored.files.is_some() && theirs.skills.is_empty() {
            last.retain(|path, _| !own.skills.contains_key(path));
        }
        let mut diagnostics = own.library.diagnostics.clone();
        let merged = own.merge_into(theirs, &last);
        let after = merged.versions();
        diagnostics.extend(kept_files(&own_versions, &after));
        own_versions
            .retain(|path, version| readable.contains_key(path) || last.get(path) == Some(version));
        let library = if after == before { stored.clone() } else { self.share(merged).await? };
        Ok(TenantFilesEdit { library, read: FilesRead::InHome(own_versions), diagnostics })
    }

    /// Notes which of this node's tenant files are the `stored` ones, so that a later reload does not
    /// take them for edits. Warns if any differ, since the stored ones are used either way.
    pub async fn compare_own_files(&self, stored: &Library) {
        if !self.mark_same_files(stored).await.unwrap_or(false) {
            tracing::warn!(
                tenant = %self.tenant.id(),
                "this node's tenant files differ from the stored ones, which are in use"
            );
        }
    }

    /// Returns whether this node has exactly the stored files, or none.
    async fn mark_same_files(&self, stored: &Library) -> Result<bool> {
        let OwnFiles { files: own, readable } = self.own_files(stored).await?;
        if own.library == Library::default() {
            return Ok(true);
        }
        let outline = |files: &Library| (versions_without_skills(files), files.files);
        if outline(&own.library) == outline(stored) && readable == own.versions() {
            self.mark_shared(&readable).await;
            return Ok(true);
        }
        let theirs = self.stored_files(stored).await?;
        let mut last = self.last_shared(&own, &theirs).await?;
        let stored_versions = theirs.versions().into_iter();
        last.extend(stored_versions.filter(|(path, it)| readable.get(path) == Some(it)));
        self.mark_shared(&last).await;
        Ok(false)
    }

    /// The versions that this node's files had when it last shared them.
    async fn last_shared(&self, own: &SharedFiles, stored: &SharedFiles) -> Result<FileVersions> {
        let note = self.tenant.file_io(self.files.last_shared(self.tenant.id())).await?;
        let Some(note) = note else { return Ok(FileVersions::new()) };
        // Format 1 noted one hash for all the files.
        let noted =
            [own, stored].into_iter().find(|it| shared_note_in_format_1(&it.library) == note);
        Ok(match noted {
            Some(files) => files.versions(),
            None => serde_json::from_str(&note).unwrap_or_default(),
        })
    }

    async fn mark_shared(&self, versions: &FileVersions) {
        let note = serde_json::to_string(versions).unwrap_or_default();
        if let Err(error) =
            self.tenant.file_io(self.files.set_last_shared(self.tenant.id(), note)).await
        {
            tracing::warn!(%error, "a reload on this node may store its tenant files again");
        }
    }

    /// Unpacks the copies that a catalog uses and this home lacks.
    pub async fn unpack_missing(&self, state: &CatalogState) -> Result<()> {
        let plugins = state.plugins.iter().filter_map(|it| Some((it.copy.clone()?, it.content)));
        let skills = state.tenant.files.map(|content| (Library::skills_copy(content), content));
        for (copy, content) in plugins.chain(skills).collect::<Vec<_>>() {
            match self.unpack_if_missing(&copy, content).await {
                // Refusing the catalog would also refuse the mutation that repairs it.
                Err(error) if error.code() == ErrorCode::Damaged => {
                    let tenant = self.tenant.id();
                    tracing::error!(%tenant, copy, %error, "files are missing on this node");
                }
                unpacked => unpacked?,
            }
        }
        Ok(())
    }

    async fn unpack_if_missing(&self, copy: &str, content: Hash) -> Result<()> {
        let Self { tenant, files, .. } = self;
        if tenant.file_io(files.has_copy(tenant.id(), copy)).await? {
            return Ok(());
        }
        let bundle = tenant.store.bundle(content).await?.ok_or_else(|| {
            let advice = "remove the plugin and install it again, or edit the skill and reload";
            Error::new(ErrorCode::Damaged, format!("their stored copy is damaged; {advice}"))
        })?;
        tenant.file_io(files.unpack(tenant.id(), copy, bundle)).await
    }

    async fn stored_files(&self, stored: &Library) -> Result<SharedFiles> {
        let bundle = match stored.files {
            Some(content) => self.tenant.store.bundle(content).await?,
            None => None,
        };
        let skills = bundle.map(|bundle| bundle.split()).unwrap_or_default();
        Ok(SharedFiles { library: stored.clone(), skills })
    }

    async fn own_files(&self, stored: &Library) -> Result<OwnFiles> {
        let library = read_tenant_files(self.tenant).await?.unwrap_or_default();
        let mut files = SharedFiles { library, skills: BTreeMap::new() };
        if !files.library.skills.is_empty() {
            let packing = self.files.pack_skills(self.tenant.id(), &files.library);
            let bundle = self.tenant.file_io(packing).await?.bundle;
            files.library.files = Some(bundle.hash());
            files.skills = bundle.split();
        }
        let readable = files.versions();
        files.library = keep_unreadable(files.library, stored);
        Ok(OwnFiles { files, readable })
    }

    async fn share(&self, SharedFiles { library, skills }: SharedFiles) -> Result<Library> {
        if library.skills.is_empty() {
            return Ok(Library { files: None, ..library });
        }
        let bundle = Bundle::join(skills.values());
        if self.purpose == ReadPurpose::Commit {
            self.tenant.store.put_bundle(bundle.hash(), &bundle).await?;
        }
        Ok(Library { files: Some(bundle.hash()), ..library })
    }
}

/// Notes in a node's home which versions of its files have just been committed.
pub async fn note_commit(tenant: &TenantDeps, files: &TenantFilesEdit) {
    if let (Some(replicator), FilesRead::InHome(versions)) = (Replicator::new(tenant), &files.read)
    {
        replicator.mark_shared(versions).await;
    }
}

/// Names each file for which the `stored` version, or its absence, is not what this node has.
fn kept_files(own: &FileVersions, stored: &FileVersions) -> Vec<Diagnostic> {
    let describe = |path: &String| {
        let (state, action) = match (own.get(path), stored.get(path)) {
            (None, _) => ("stays as another node stored it", "deletes it"),
            (_, None) => ("stays deleted, since it was not edited on this node", "stores it again"),
            _ => ("stays as stored, since it was not edited on this node", "stores this node's"),
        };
        let message = format!("{state}; a reload with `--replace-files` {action}");
        Diagnostic::new(Severity::Info, "file-kept", path, message)
    };
    differing(own, stored).map(describe).collect()
}

/// Reads the tenant's own files. It fails if a file that affects every prompt is unreadable.
pub async fn read_tenant_files(tenant: &TenantDeps) -> Result<Option<Library>> {
    let library = tenant.file_io(tenant.runtime.files.read_tenant(tenant.id())).await?;
    let mut found = library.iter().flat_map(|library| &library.diagnostics);
    match found.find(|diagnostic| diagnostic.severity == Severity::Error) {
        Some(error) => Err(Error::new(ErrorCode::FileUnavailable, error.to_string())),
        None => Ok(library),
    }
}
