//! Snapshot tests of the flags, configuration keys and protocol that users rely on. Removing a line
//! from a snapshot is a breaking change.

mod config;
mod flags;
mod protocol;
mod snapshot;

use self::snapshot::compare;

#[test]
fn no_command_or_flag_is_lost() {
    compare("flags.txt", &flags::facts());
}

#[test]
fn no_configuration_key_is_lost() {
    compare("config.txt", &config::facts());
}

#[test]
fn no_protocol_method_or_field_is_lost() {
    compare("protocol.txt", &protocol::facts());
}
