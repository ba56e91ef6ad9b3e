//! Each target takes each of its seeds.

use std::fs;
use std::path::Path;

fn replay(target: &str, run: fn(&[u8])) {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    for manifest in ["Cargo.toml", "checks/Cargo.toml"] {
        let text = fs::read_to_string(fuzz.join(manifest)).unwrap();
        assert!(text.contains(&format!("fuzz_targets/{target}.rs")), "{manifest} lacks {target}");
    }
    let files = fs::read_dir(fuzz.join("corpus").join(target)).unwrap().map(Result::unwrap);
    // A plain `cargo fuzz run` leaves its own finds here too.
    let seeds: Vec<_> =
        files.filter(|file| file.file_name().to_string_lossy().starts_with("seed-")).collect();
    assert!(!seeds.is_empty(), "{target} has no seeds");
    for seed in seeds {
        println!("{:?}", seed.file_name());
        run(&fs::read(seed.path()).unwrap());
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
    #[cfg(feature = "programs")] read_capture,
    #[cfg(feature = "programs")] read_text,
}
