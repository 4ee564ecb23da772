//! What the fuzz targets do with an input. Each is a `run` function that panics on a finding. See docs/testing.md.

pub mod amqp;
pub mod amqp_session;
mod choices;
pub mod disk;
mod export;
mod machine;
pub mod selector;
mod session;
pub mod stomp;
pub mod stomp_session;

/// Inputs are a few KiB, so to need more than this is a finding. libFuzzer's own limit works only with a sanitizer.
#[cfg(feature = "libfuzzer")]
#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, 128 << 20);
