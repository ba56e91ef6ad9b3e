//! The answer to a request that no agent takes.

const CLASS: usize = 1;
const METHOD: usize = 3;
const STATUS: usize = 4;

const DIRECTED_CLASS: u8 = 0x81;
const GET: u8 = 0x01;
const SET: u8 = 0x02;
const GET_RESP: u8 = 0x81;
const UNSUPPORTED_ATTRIBUTE: u16 = 0x000c;
const RETURNING: u16 = 0x8000;

/// Turns a Get or a Set into the refusal that Linux sends if no agent takes it, and says whether
/// `mad` was one. Under ibsim nobody sends it, and OpenSM's sweep waits for ever.
pub fn refuse_unclaimed(mad: &mut [u8; 256]) -> bool {
    let needs_answer = matches!(mad[METHOD], GET | SET);
    if needs_answer {
        let direction = if mad[CLASS] == DIRECTED_CLASS { RETURNING } else { 0 };
        mad[METHOD] = GET_RESP;
        mad[STATUS..][..2].copy_from_slice(&(UNSUPPORTED_ATTRIBUTE | direction).to_be_bytes());
    }
    needs_answer
}
