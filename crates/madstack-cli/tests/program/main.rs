//! The real program, where it needs no device or can use `madstack daemon --sim`.

mod config;
mod conventions;
mod decode;
mod demo;
mod files;
mod harness;
mod http;
mod interface;
mod killed;
mod service;
mod snapshot;
mod views;
