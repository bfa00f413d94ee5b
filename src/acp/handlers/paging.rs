//! The `cursor`, `limit` and `next` of the methods that return `{items, next}`.

use std::str::FromStr;

use onbook_protocol::{Error, Result};

/// How many items are listed if the client gives no limit.
pub const DEFAULT_PAGE_SIZE: usize = 100;
const MAX_PAGE_SIZE: usize = 1000;

pub fn page_size(limit: Option<usize>) -> Result<usize> {
    match limit {
        Some(0) => Err(Error::invalid("limit must be at least 1")),
        limit => Ok(limit.unwrap_or(DEFAULT_PAGE_SIZE).min(MAX_PAGE_SIZE)),
    }
}

pub fn parse_cursor<T: FromStr>(cursor: Option<&str>) -> Result<Option<T>> {
    cursor.map(str::parse).transpose().map_err(|_| invalid_cursor())
}

pub fn invalid_cursor() -> Error {
    Error::invalid("the cursor is not one that this method gave; use the `next` of the last page")
}

/// Cuts `items`, of which one more than `size` were asked for, to a page. Returns the last item of
/// the page if another page follows.
pub fn cut_page<T>(items: &mut Vec<T>, size: usize) -> Option<&T> {
    if items.len() <= size {
        return None;
    }
    items.truncate(size);
    items.last()
}
