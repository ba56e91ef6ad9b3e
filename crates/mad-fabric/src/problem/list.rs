//! The bounded list of a sweep's problems.

use std::ops::Deref;

use serde::ser::SerializeStruct;
use serde::{Serialize, Serializer};

use super::{Place, Problem};

/// The first [`Self::MAX`] problems of a sweep, as a slice.
///
/// As JSON it has `complete`, `problems` and `omitted_problems`. Each problem has a `kind`, its
/// fields, and a `message`.
#[derive(Clone, Debug, Default)]
pub struct Problems {
    kept: Vec<Problem>,
    omitted: usize,
}

impl Problems {
    /// The most that are kept.
    pub const MAX: usize = 1 << 16;

    /// How many more there were.
    pub fn omitted(&self) -> usize {
        self.omitted
    }

    /// Whether the results may lack something. See [`Problem::leaves_gap`].
    pub fn leave_gap(&self) -> bool {
        self.omitted > 0 || self.iter().any(Problem::leaves_gap)
    }

    pub(crate) fn add(&mut self, problem: Problem) {
        if self.kept.len() < Self::MAX {
            self.kept.push(problem);
        } else {
            self.omitted += 1;
        }
    }

    pub(crate) fn places_mut(&mut self) -> impl Iterator<Item = &mut Place> {
        self.kept.iter_mut().flat_map(Problem::places_mut)
    }
}

impl Deref for Problems {
    type Target = [Problem];

    fn deref(&self) -> &[Problem] {
        &self.kept
    }
}

impl Serialize for Problems {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Explained<'a> {
            #[serde(flatten)]
            problem: &'a Problem,
            message: String,
        }

        let explained: Vec<_> = self
            .iter()
            .map(|problem| Explained { problem, message: problem.to_string() })
            .collect();
        let mut object = serializer.serialize_struct("Problems", 3)?;
        object.serialize_field("complete", &!self.leave_gap())?;
        object.serialize_field("problems", &explained)?;
        object.serialize_field("omitted_problems", &self.omitted)?;
        object.end()
    }
}
