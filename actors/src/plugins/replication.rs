//! Copies plugins' files and a tenant's skills between the homes of nodes, through their store.

use std::collections::BTreeMap;

use onbook_protocol::{
    CatalogState, Diagnostic, Error, ErrorCode, Hash, Library, Plugin, Result, Severity,
};

use super::tenant_files::{FileVersions, SharedFiles, keep_unreadable, versions_without_skills};
use crate::{
    ports::{Bundle, BundleFiles},
    store::versions::shared_note_in_format_1,
    tenant::TenantDeps,
};

/// The tenant's files with this node's edits, ready to be committed.
pub struct SharedEdit {
    pub library: Library,
    /// What to mark as shared after the commit.
    pub own_versions: FileVersions,
    /// What could not be read, and which stored files stay although this node's home lacks them.
    pub diagnostics: Vec<Diagnostic>,
}

pub struct Replicator<'a> {
    tenant: &'a TenantDeps,
    files: &'a dyn BundleFiles,
}

impl<'a> Replicator<'a> {
    /// `None` unless several machines share the store, and this one has a home.
    pub fn new(tenant: &'a TenantDeps) -> Option<Self> {
        tenant.runtime.store.cluster()?;
        Some(Self { tenant, files: tenant.runtime.files.bundles()? })
    }

    /// Stores the files of a plugin that has just been copied into this home.
    pub async fn share_plugin(&self, plugin: &Plugin) -> Result<()> {
        let Some(copy) = &plugin.copy else { return Ok(()) };
        let bundle = self.tenant.file_io(self.files.pack_copy(self.tenant.id(), copy)).await?;
        self.tenant.store.put_bundle(plugin.content, &bundle).await
    }

    /// Stores this node's own tenant files, to take the place of all that the tenant has.
    pub async fn share_all(&self) -> Result<SharedEdit> {
        let own = self.own_files().await?;
        let diagnostics = own.library.diagnostics.clone();
        Ok(SharedEdit {
            own_versions: own.versions(),
            library: self.share(own).await?,
            diagnostics,
        })
    }

    /// Stores the edits that this node's files have had since it last shared them, merged into the
    /// `stored` files.
    pub async fn share_edits(&self, stored: &Library) -> Result<SharedEdit> {
        let mut own = self.own_files().await?;
        let readable = own.versions();
        own.library = keep_unreadable(own.library, stored);
        let mut own_versions = own.versions();
        let last = match self.tenant.file_io(self.files.last_shared(self.tenant.id())).await? {
            Some(note) if note == shared_note_in_format_1(&own.library) => own_versions.clone(),
            note => note.and_then(|note| serde_json::from_str(&note).ok()).unwrap_or_default(),
        };
        let bundle = match stored.files {
            Some(content) => self.tenant.store.bundle(content).await?,
            None => None,
        };
        let skills = bundle.map(|bundle| bundle.split()).unwrap_or_default();
        let theirs = SharedFiles { library: stored.clone(), skills };
        let before = theirs.versions();
        let mut diagnostics = own.library.diagnostics.clone();
        let merged = own.merge_into(theirs, &last);
        let after = merged.versions();
        for path in after.keys().filter(|path| !own_versions.contains_key(*path)) {
            let message =
                "stays as another node stored it; a reload with `--replace-files` deletes it";
            diagnostics.push(Diagnostic::new(
                Severity::Info,
                "file-kept",
                path,
                message.to_owned(),
            ));
        }
        // The version that stands in for an unreadable file may be another node's. If it were noted
        // as this node's, deleting the broken file here would delete that one.
        own_versions
            .retain(|path, version| readable.contains_key(path) || last.get(path) == Some(version));
        let library = if after == before { stored.clone() } else { self.share(merged).await? };
        Ok(SharedEdit { library, own_versions, diagnostics })
    }

    /// Warns if this node's tenant files differ from the `stored` ones, which are used either way.
    pub async fn compare_own_files(&self, stored: &Library) {
        let outline = |files: &Library| (versions_without_skills(files), files.files);
        match self.own_files().await {
            Ok(own) if own.library == Library::default() => {}
            Ok(own) if outline(&own.library) == outline(stored) => {
                self.mark_shared(&own.versions()).await
            }
            _ => tracing::warn!(
                tenant = %self.tenant.id(),
                "this node's tenant files differ from the stored ones, which are in use"
            ),
        }
    }

    pub async fn mark_shared(&self, versions: &FileVersions) {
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
        let skills = state.tenant.files.map(|content| (Bundle::skills_copy(content), content));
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
        let Self { tenant, files } = self;
        if tenant.file_io(files.has_copy(tenant.id(), copy)).await? {
            return Ok(());
        }
        let bundle = tenant.store.bundle(content).await?.ok_or_else(|| {
            let advice = "remove the plugin and install it again, or edit the skill and reload";
            Error::new(ErrorCode::Damaged, format!("their stored copy is damaged; {advice}"))
        })?;
        tenant.file_io(files.unpack(tenant.id(), copy, bundle)).await
    }

    async fn own_files(&self) -> Result<SharedFiles> {
        let library = read_tenant_files(self.tenant).await?.unwrap_or_default();
        if library.skills.is_empty() {
            return Ok(SharedFiles { library, skills: BTreeMap::new() });
        }
        let bundle =
            self.tenant.file_io(self.files.pack_skills(self.tenant.id(), &library)).await?;
        let library = Library { files: Some(bundle.hash()), ..library };
        Ok(SharedFiles { library, skills: bundle.split() })
    }

    async fn share(&self, SharedFiles { library, skills }: SharedFiles) -> Result<Library> {
        if library.skills.is_empty() {
            return Ok(Library { files: None, ..library });
        }
        let bundle = Bundle::join(skills.values());
        self.tenant.store.put_bundle(bundle.hash(), &bundle).await?;
        Ok(Library { files: Some(bundle.hash()), ..library })
    }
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
