//! Cargo notices a change to an embedded file by itself, but not a new file.

fn main() {
    println!("cargo::rerun-if-changed=console");
}
