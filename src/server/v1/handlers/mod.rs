//! The handlers of Onbook's own routes. By now, the client is known to have the route's role.

pub mod inputs;
pub mod plugins;
pub mod sessions;
pub mod tenant;
pub mod tenants;
pub mod tokens;
pub mod turns;
