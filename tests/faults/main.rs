//! Power cuts and full disks, on real file systems. Needs root, loop devices, `mkfs.ext4` and `python3`.

mod full_disk;
mod power_cuts;
#[allow(dead_code, unused_imports, reason = "shared with the black-box tests, which use all of it")]
#[path = "../support/mod.rs"]
mod support;
mod volume;
