//! Power cuts, full disks and partitions, on real file systems and networks.
//! Needs root, loop devices, network namespaces, `mkfs.ext4`, `ip` and `python3`.

mod cluster;
mod full_disk;
mod full_node;
mod power_cuts;
#[allow(dead_code, unused_imports, reason = "shared with the black-box tests, which use all of it")]
#[path = "../support/mod.rs"]
mod support;
mod volume;
