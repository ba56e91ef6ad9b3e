#![no_main]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| fuzz_checks::parse_mad::run(bytes));
