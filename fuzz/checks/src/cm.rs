//! Three CMs under any calls, messages, mishaps and steps of the clock. The messages are honest,
//! replayed or forged, and the CM's invariants are checked at each step.

pub fn run(bytes: &[u8]) {
    if let Err(failure) = mad_cm_check::script::play(bytes) {
        panic!("{failure}");
    }
}
