use std::{env, fs};

/// `ONBOOK_UPDATE_SCHEMA=1` writes the file.
#[test]
fn the_published_schema_matches_the_generated_one() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/onbook.schema.json");
    let generated = onbook::acp::schema();
    if env::var_os("ONBOOK_UPDATE_SCHEMA").is_some() {
        fs::write(path, format!("{generated:#}\n")).unwrap();
    }
    let published: serde_json::Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert!(published == generated, "run this test again with ONBOOK_UPDATE_SCHEMA=1");
}
