//! Tests of the fake through its real binary.

#![allow(clippy::unwrap_used)]

mod faults;
mod host;
mod refusals;
mod sessions;
mod tools;
mod work;
