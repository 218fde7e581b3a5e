//! Resident memory, with many small keys.

use std::time::Instant;

use anyhow::Result;

use super::Programs;
use super::subject::{Subject, VALUE_LEN};
use crate::shell::say;

pub fn run(programs: &Programs, keys: u64) -> Result<()> {
    say(format!("loading {keys} keys into each server in turn, and reading every one back"));
    println!("\nMemory: {keys} keys of 16 B, {VALUE_LEN} B values, the whole process\n");
    println!("| Server | Resident MiB | Bytes a key | To Valkey | Load s | Read back s |");
    println!("|---|--:|--:|--:|--:|--:|");
    let valkey = measure("Valkey", Subject::valkey(programs, &[])?, keys, None)?;
    for (name, settings) in [("sealkv", &[][..]), ("sealkv, 15 MB cache", &[r#"cache = "15MB""#])] {
        measure(name, Subject::sealkv(programs, settings), keys, Some(valkey))?;
    }
    Ok(())
}

/// Prints a row, and returns the resident bytes.
fn measure(name: &str, server: Subject, keys: u64, valkey: Option<u64>) -> Result<u64> {
    let start = Instant::now();
    server.load(keys)?;
    let loaded = start.elapsed();
    server.read_back(keys)?;
    let read = start.elapsed() - loaded;
    let resident = server.resident()?;
    println!(
        "| {name} | {} | {} | {:.2} | {:.1} | {:.1} |",
        resident >> 20,
        resident / keys,
        resident as f64 / valkey.unwrap_or(resident) as f64,
        loaded.as_secs_f64(),
        read.as_secs_f64(),
    );
    Ok(resident)
}
