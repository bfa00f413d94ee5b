//! A repository that lists plugins.

use schemars::JsonSchema;
use serde::Serialize;

/// The plugins that a marketplace offers.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Marketplace {
    /// Its plugins, in its own order.
    pub plugins: Vec<MarketplacePlugin>,
}

/// A plugin as a [`Marketplace`] describes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct MarketplacePlugin {
    /// The name to install it by.
    pub name: String,
    /// What it is for.
    pub description: Option<String>,
    /// Its version.
    pub version: Option<String>,
    /// Why Onbook cannot install it, if that is so.
    pub problem: Option<String>,
}

crate::constructors! {
    Marketplace { plugins: Vec<MarketplacePlugin> }
    MarketplacePlugin {
        name: String, description: Option<String>, version: Option<String>, problem: Option<String>
    }
}
