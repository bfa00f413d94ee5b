//! A tenant's documents, typed and versioned.

use onbook_protocol::{Entry, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{archive::TenantStore, checksum::StoreLocation, codec};

/// Something small that a tenant keeps beside its sessions.
pub trait Document: Serialize + DeserializeOwned {
    /// The name of the shelf that holds this type and no other. It is stored, so it never changes.
    const COLLECTION: &'static str;
}

impl TenantStore {
    /// Stores a document in the place of any other with its key.
    pub async fn put_document<T: Document>(&self, key: String, document: &T) -> Result<()> {
        let body = Some(codec::encode(&self.entry(document), self.place::<T>(&key))?);
        Ok(self
            .deadline
            .write(self.store.put_document(&self.tenant, T::COLLECTION, key, body))
            .await?)
    }

    pub async fn delete_document<T: Document>(&self, key: String) -> Result<()> {
        Ok(self
            .deadline
            .write(self.store.put_document(&self.tenant, T::COLLECTION, key, None))
            .await?)
    }

    /// Stores text as it is, for a shelf whose keys vouch for what it holds.
    pub(crate) async fn shelve_text(
        &self,
        shelf: &'static str,
        key: String,
        text: String,
    ) -> Result<()> {
        Ok(self
            .deadline
            .write(self.store.put_document(&self.tenant, shelf, key, Some(text)))
            .await?)
    }

    pub(crate) async fn shelved_text(
        &self,
        shelf: &'static str,
        key: &str,
    ) -> Result<Option<String>> {
        // Keys hold no NUL, so none lies between this one and `key`.
        let read = self.store.documents(&self.tenant, shelf, Some(format!("{key}\u{1}")), 1);
        let found = self.deadline.read(read).await?.pop();
        Ok(found.filter(|(found, _)| found == key).map(|(_, text)| text))
    }

    /// Keys and documents by falling key, from just below `before`.
    pub async fn documents<T: Document>(
        &self,
        before: Option<String>,
        limit: usize,
    ) -> Result<Vec<(String, Entry<T>)>> {
        let read = self.store.documents(&self.tenant, T::COLLECTION, before, limit);
        let decode = |(key, body): (String, String)| {
            codec::decode(&body, self.place::<T>(&key)).map(|entry| (key, entry))
        };
        self.deadline.read(read).await?.into_iter().map(decode).collect()
    }

    fn place<'a, T: Document>(&'a self, key: &'a str) -> StoreLocation<'a> {
        StoreLocation::Document { tenant: &self.tenant, shelf: T::COLLECTION, key }
    }
}
