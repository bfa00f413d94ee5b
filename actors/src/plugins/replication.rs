//! Copies plugins' files and a tenant's skills between the homes of nodes, through their store.

use onbook_protocol::{CatalogState, Error, ErrorCode, Hash, Library, Plugin, Result, Severity};

use crate::{
    ports::{Bundle, BundleFiles},
    tenant::TenantDeps,
};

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

    /// Stores this node's own tenant files, and returns them for the tenant's first catalog.
    pub async fn share_own_files(&self) -> Result<Library> {
        let (own, bundle) = self.own_files().await?;
        self.share(own, bundle).await
    }

    /// The same, but only if they were edited since this node last shared them. It makes no
    /// difference whether other nodes have replaced them meanwhile.
    pub async fn share_own_files_if_edited(&self) -> Result<Option<Library>> {
        let (own, bundle) = self.own_files().await?;
        let shared = self.tenant.file_io(self.files.last_shared(self.tenant.id())).await?;
        if version(&own) == shared.unwrap_or_else(|| version(&Library::default())) {
            return Ok(None);
        }
        self.share(own, bundle).await.map(Some)
    }

    /// Warns if this node's tenant files differ from the `stored` ones, which are used either way.
    pub async fn compare_own_files(&self, stored: &Library) {
        match self.own_files().await {
            Ok((own, _)) if own == Library::default() => {}
            Ok((own, _)) if own == *stored => self.mark_shared(stored).await,
            _ => tracing::warn!(
                tenant = %self.tenant.id(),
                "this node's tenant files differ from the stored ones, which are in use"
            ),
        }
    }

    pub async fn mark_shared(&self, files: &Library) {
        let marking = self.files.set_last_shared(self.tenant.id(), version(files));
        if let Err(error) = self.tenant.file_io(marking).await {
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

    async fn own_files(&self) -> Result<(Library, Option<Bundle>)> {
        let own = read_tenant_files(self.tenant).await?.unwrap_or_default();
        if own.skills.is_empty() {
            return Ok((own, None));
        }
        let bundle = self.tenant.file_io(self.files.pack_skills(self.tenant.id(), &own)).await?;
        Ok((Library { files: Some(bundle.hash()), ..own }, Some(bundle)))
    }

    async fn share(&self, own: Library, bundle: Option<Bundle>) -> Result<Library> {
        if let Some((content, bundle)) = own.files.zip(bundle) {
            self.tenant.store.put_bundle(content, &bundle).await?;
        }
        Ok(own)
    }
}

fn version(files: &Library) -> Hash {
    Hash::of(&serde_json::to_vec(files).unwrap_or_default())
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
