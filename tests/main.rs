//! Black-box tests of the `spillway` binary.
