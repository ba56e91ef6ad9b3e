//! Tests on ibsim, with OpenSM and infiniband-diags as peers. `tests/run ibsim` runs them.

mod harness;
