//! What an operator sees of the real program, on `madstack daemon --sim`.

mod config;
mod files;
mod harness;
mod http;
mod service;
mod views;
