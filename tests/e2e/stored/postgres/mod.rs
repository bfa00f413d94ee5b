//! Loads each format's PostgreSQL dump into a schema of its own.

mod shared_note;
mod upgrade;

use super::{StoredFormat, reading, record_kinds, writing::DraftFormat};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_reads_back_and_makes_the_expected_next_requests() {
    for format in StoredFormat::all() {
        reading::assert_reads_back(&format.on_postgres().await, &format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_plugins_of_a_dump_still_work_on_a_node_with_an_empty_home() {
    for format in StoredFormat::all() {
        reading::assert_plugins_work(&format.on_postgres().await).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_program_continues_a_session_of_a_dump_today() {
    for format in StoredFormat::all() {
        reading::assert_program_continues(&format.on_postgres().await, &format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_dump_holds_every_kind_of_record_of_its_format() {
    for format in StoredFormat::all() {
        assert_dump_is_complete(&format).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_scenario_writes_every_kind_of_record_and_reads_back_alike_from_both_stores() {
    let draft = DraftFormat::unique();
    draft.write_all().await;
    let format = &draft.format;
    assert_dump_is_complete(format).await;
    reading::assert_plugins_work(&format.on_postgres().await).await;
    reading::assert_program_continues(&format.on_postgres().await, format).await;
}

async fn assert_dump_is_complete(format: &StoredFormat) {
    let fixture = format.on_postgres().await;
    let client = fixture.database.as_ref().unwrap().client().await;
    let rows = client.query("SELECT convert_from(body, 'UTF8') FROM records", &[]).await.unwrap();
    let rows = rows.iter().map(|row| row.get(0)).collect();
    record_kinds::assert_complete(&fixture, format, rows).await;
}
