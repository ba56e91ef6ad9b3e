//! Each target takes each of its seeds.

use std::fs;
use std::path::{Path, PathBuf};

const FUZZ: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

fn seeds(target: &str) -> Vec<PathBuf> {
    let files = fs::read_dir(Path::new(FUZZ).join("corpus").join(target)).unwrap();
    // A plain `cargo fuzz run` leaves its own finds here too.
    let is_seed = |file: &fs::DirEntry| file.file_name().to_string_lossy().starts_with("seed-");
    let seeds: Vec<_> = files.map(Result::unwrap).filter(is_seed).map(|file| file.path()).collect();
    assert!(!seeds.is_empty(), "{target} has no seeds");
    seeds
}

fn replay(target: &str, run: fn(&[u8])) {
    for manifest in ["Cargo.toml", "checks/Cargo.toml"] {
        let text = fs::read_to_string(Path::new(FUZZ).join(manifest)).unwrap();
        assert!(text.contains(&format!("fuzz_targets/{target}.rs")), "{manifest} lacks {target}");
    }
    for seed in seeds(target) {
        println!("{seed:?}");
        run(&fs::read(seed).unwrap());
    }
}

#[test]
#[cfg(feature = "programs")]
fn an_error_stays_short_wherever_a_text_file_has_a_long_word() {
    let long = "x".repeat(5000);
    for seed in seeds("read_text") {
        let text = String::from_utf8_lossy(&fs::read(seed).unwrap()).into_owned();
        for (at, _) in text.match_indices([' ', '\t', '\n', '"']) {
            for word in [&long, &format!(" {long} {long} {long}")] {
                fuzz_checks::read_text::run([&text[..at], word, &text[at..]].concat().as_bytes());
            }
        }
    }
}

macro_rules! targets {
    ($($(#[$only:meta])* $target:ident,)*) => {$(
        #[test]
        $(#[$only])*
        fn $target() {
            replay(stringify!($target), fuzz_checks::$target::run);
        }
    )*};
}

targets! {
    cm,
    parse_mad,
    dispatch,
    rmpp,
    frames,
    #[cfg(feature = "programs")] daemon,
    #[cfg(feature = "programs")] journal,
    #[cfg(feature = "rdmacm")] rdmacm,
    #[cfg(feature = "programs")] read_capture,
    #[cfg(feature = "programs")] read_text,
}
