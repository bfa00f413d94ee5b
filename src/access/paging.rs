//! The `cursor`, `limit` and `next` of every list.

use std::str::FromStr;

use onbook_protocol::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many items are listed if the client gives no limit.
pub const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

/// Asks for one page of a list.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageRequest {
    /// The `next` of the page before.
    pub cursor: Option<String>,
    /// By default 100, and at most 1,000.
    pub limit: Option<usize>,
}

/// One page of a list.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// The cursor of the next page, if there is one.
    pub next: Option<String>,
}

impl PageRequest {
    pub fn size(&self) -> Result<usize> {
        match self.limit {
            Some(0) => Err(Error::invalid("limit must be at least 1")),
            limit => Ok(limit.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE)),
        }
    }

    pub fn cursor<T: FromStr>(&self) -> Result<Option<T>> {
        self.cursor.as_deref().map(str::parse).transpose().map_err(|_| invalid_cursor())
    }
}

impl<T> Page<T> {
    /// Cuts `items`, of which one more than `size` were asked for, to a page.
    pub fn cut(mut items: Vec<T>, size: usize, cursor_after: impl FnOnce(&T) -> String) -> Self {
        let has_more = items.len() > size;
        items.truncate(size);
        let next = items.last().filter(|_| has_more).map(cursor_after);
        Self { items, next }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

pub fn invalid_cursor() -> Error {
    Error::invalid("the cursor is not one that this list gave; use the `next` of the last page")
}
