//! Cargo notices a change to an embedded file by itself, but not a new file.

fn main() {
    let embeds = std::env::var_os("CARGO_CFG_DEBUG_ASSERTIONS").is_none();
    println!("cargo::rerun-if-changed={}", if embeds { "console" } else { "build.rs" });
}
